//! What `#[kernel]` makes of a function on the host.

use std::marker::PhantomData;

use super::{Arguments, Param};

/// A kernel whose parameters are the tuple `A`, so that a launch with others does not compile.
///
/// ```
/// use cuprobe_kernels::{host::Kernel, stream};
/// let _: &Kernel<(*mut f32, *const f32, usize)> = &stream::copy;
/// ```
/// ```compile_fail,E0308
/// use cuprobe_kernels::{host::Kernel, stream};
/// let _: &Kernel<(*mut f32, *const f32, u32)> = &stream::copy;
/// ```
#[derive(Debug)]
pub struct Kernel<A> {
    entry: Entry,
    arguments: PhantomData<fn(A)>,
}

impl<A: Arguments> Kernel<A> {
    /// Describes the kernel whose threads each run `thread` on the CPU. `#[kernel]` calls this.
    pub const fn new(name: &'static str, thread: unsafe fn(&[u64])) -> Self {
        Self { entry: Entry { name, params: A::PARAMS, thread }, arguments: PhantomData }
    }
}

impl<A> Kernel<A> {
    /// The name of its PTX entry.
    pub const fn name(&self) -> &'static str {
        self.entry.name
    }

    /// The kernel without its type.
    pub const fn entry(&self) -> &Entry {
        &self.entry
    }
}

/// A kernel as a module sees it: a name and a parameter list.
#[derive(Debug)]
pub struct Entry {
    /// The name of its PTX entry.
    pub name: &'static str,
    /// Its parameters, in order.
    pub params: &'static [Param],
    /// Runs one thread on the CPU, given each argument zero-extended.
    pub(super) thread: unsafe fn(&[u64]),
}

/// How `#[kernel]` adds a kernel to [`entries`].
#[doc(hidden)]
pub struct Registration(pub &'static Entry);

inventory::collect!(Registration);

/// Every kernel of this crate, in no particular order.
pub fn entries() -> impl Iterator<Item = &'static Entry> {
    inventory::iter::<Registration>().map(|registration| registration.0)
}
