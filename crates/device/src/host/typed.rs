//! Safe kernels as the host sees them, and launches of them that cannot go wrong.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Range;

use super::arguments::{Launchable, read_arguments};
use super::check::{Failure, check_entry};
use super::takes::{Builder, Gives, InGuarded, Kind};
use super::{Entry, Launch};

/// A safe kernel, whose launch takes the tuple `P` of the types in [`takes`](super::takes).
#[derive(Debug)]
pub struct SafeKernel<P> {
    signature: Signature,
    parameters: PhantomData<fn(P)>,
}

/// What `#[kernel]` knows of a safe kernel.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Signature {
    entry: &'static Entry,
    pub(crate) kinds: &'static [Kind],
    /// The shared memory of the parameters whose size is in their type.
    pub(crate) fixed_shared_bytes: usize,
}

inventory::collect!(Signature);

impl Signature {
    /// That of a kernel, if it is a safe one.
    pub(crate) fn of(entry: &Entry) -> Option<&'static Self> {
        inventory::iter::<Self>().find(|it| std::ptr::eq(it.entry, entry))
    }
}

impl<P> SafeKernel<P> {
    /// # Safety
    /// `entry` must be sound for all arguments that [`bind`](Self::bind) makes of `P`.
    #[doc(hidden)]
    pub const unsafe fn new(
        entry: &'static Entry,
        kinds: &'static [Kind],
        fixed_shared_bytes: usize,
    ) -> Self {
        Self { signature: Signature { entry, kinds, fixed_shared_bytes }, parameters: PhantomData }
    }

    #[doc(hidden)]
    pub const fn signature(&self) -> Signature {
        self.signature
    }

    /// The name of its PTX entry.
    pub const fn name(&self) -> &'static str {
        self.entry().name
    }

    /// The kernel without its type.
    pub const fn entry(&self) -> &'static Entry {
        self.signature.entry
    }

    /// The shared memory that its launch needs, given the length of each `Shared<T>` that takes one.
    pub fn shared_bytes(&self, lens: &[usize]) -> u32 {
        let sizes = self.signature.kinds.iter().filter_map(|kind| match kind {
            Kind::SharedLen(bytes) => Some(bytes),
            _ => None,
        });
        let arrays = sizes
            .zip(lens)
            .map(|(size, len)| len.saturating_mul(*size).saturating_add(15) / 16 * 16);
        arrays
            .fold(self.signature.fixed_shared_bytes, usize::saturating_add)
            .try_into()
            .unwrap_or(u32::MAX)
    }

    /// Makes a launch of it, whose arrays are in the memory `M`. That gets the shared memory which the
    /// kernel needs. It fails if an output overlaps another argument, or is not whole rows.
    pub fn bind<M>(&self, launch: Launch, arguments: impl Gives<P, M>) -> Result<Bound, Failure> {
        // No such launch would ever end, but its first threads could run, and their numbers would wrap.
        if launch.grid.map(u128::from).iter().product::<u128>() >= 1 << 52 {
            return Err(Failure::new(self.name(), "a launch must have under 2⁵² blocks"));
        }
        let mut builder = Builder::new(self.entry());
        arguments.give(&mut builder).map_err(|why| Failure::new(self.name(), &why))?;
        let Builder { values, arrays, shared_lens, .. } = builder;
        let shared_bytes = self.shared_bytes(&shared_lens).max(launch.shared_bytes);
        let arrays = arrays.into_iter().map(|it| it.bytes).collect();
        Ok(Bound { entry: self.entry(), launch: launch.with_shared(shared_bytes), arrays, values })
    }

    /// Runs it on the CPU, as [`check`](super::check) does a raw kernel.
    ///
    /// ```
    /// use cuprobe_device::host::Guarded;
    /// use cuprobe_device::prelude::*;
    ///
    /// #[kernel]
    /// fn scale(y: Elements<f32>, x: &[f32], by: f32) {
    ///     for (i, y) in y {
    ///         *y = by * x[i];
    ///     }
    /// }
    ///
    /// let (mut y, x) = (Guarded::poisoned(3), Guarded::from_slice(&[1.0, 2.0, 3.0]));
    /// scale.check(Launch::new(1, 2), (&mut y, &x, 2.0)).unwrap();
    /// assert_eq!(*y, [2.0, 4.0, 6.0]);
    /// ```
    pub fn check(
        &self,
        launch: Launch,
        arguments: impl Gives<P, InGuarded>,
    ) -> Result<(), Failure> {
        let bound = self.bind(launch, arguments)?;
        // SAFETY: the kernel is safe, and its buffers are borrowed until this returns.
        unsafe { check_entry(self.entry(), bound.launch, &bound.words()) }
    }
}

impl<P> AsRef<Entry> for SafeKernel<P> {
    fn as_ref(&self) -> &Entry {
        self.entry()
    }
}

/// A safe kernel with its launch and its arguments. It does not keep their arrays alive.
#[derive(Debug)]
pub struct Bound {
    /// The kernel.
    pub entry: &'static Entry,
    /// Its launch, with enough shared memory.
    pub launch: Launch,
    /// The addresses of each array.
    pub arrays: Vec<Range<usize>>,
    values: Vec<Vec<u8>>,
}

impl Bound {
    /// The arguments as the CPU executor takes them.
    pub fn words(&self) -> Vec<u64> {
        assert!(self.values.iter().map(Vec::len).eq(self.entry.params.iter().map(|it| it.bytes())));
        // SAFETY: there is a value of the right size for each parameter.
        self.with_pointers(|all| unsafe { read_arguments(self.entry.params, all) })
    }
}

impl Launchable for &Bound {
    fn with_pointers<R>(&self, use_them: impl FnOnce(*mut *mut c_void) -> R) -> R {
        let pointers = self.values.iter().map(|it| it.as_ptr().cast_mut().cast());
        use_them(Vec::from_iter(pointers).as_mut_ptr())
    }
}
