//! What the launch of a safe kernel takes for each parameter.
//!
//! | parameter | takes | which is given as |
//! |---|---|---|
//! | `&[T]` | [`Slice`] | a [`Source`] |
//! | `Elements<T>`, `Chunks<T, N>`, `Atomics<T>` | [`SliceMut`] | a [`Sink`] |
//! | `Rows<T, W>`, `Tiles<T, H, W, N>` | [`Matrix`] | `(sink, columns)` |
//! | `Shared<T>` | [`SharedLen`] | its length |
//! | `Shared<T, N>`, `Reducer` | nothing | |
//! | any other `T` | [`Value`] | itself |

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;

use super::bounds::parameter_name;
use super::{Entry, Guarded};
use crate::safe::Plain;

/// Which of this module's types a parameter takes.
#[doc(hidden)]
#[derive(Debug)]
pub enum Kind {
    Value,
    Slice,
    SliceMut,
    Matrix,
    /// With the size of an element.
    SharedLen(usize),
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $name:ident $(($size:expr))?;)*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name<T>(PhantomData<T>);

        impl<T> $name<T> {
            #[doc(hidden)]
            pub const KIND: Kind = Kind::$name $(($size))?;
        }
    )*};
}

kinds! {
    /// A number or a plain struct.
    Value;
    /// An array that the kernel reads.
    Slice;
    /// An array that the kernel writes.
    SliceMut;
    /// A row-major matrix that the kernel writes.
    Matrix;
    /// The length of an array in shared memory.
    SharedLen(size_of::<T>());
}

/// An array in the memory `M` that a kernel may read.
///
/// # Safety
/// It must give an array that is valid and aligned for launches in `M`.
#[diagnostic::on_unimplemented(message = "`{Self}` is not an array of `{T}` for this launch")]
pub unsafe trait Source<T, M> {
    /// Its address and its length.
    fn raw(self) -> *const [T];
}

/// An array in the memory `M` that a kernel may write.
///
/// # Safety
/// As [`Source`], and no reference may cover the array during such a launch.
#[diagnostic::on_unimplemented(message = "`{Self}` is not an output of `{T}` for this launch")]
pub unsafe trait Sink<T, M> {
    /// Its address and its length.
    fn raw_mut(self) -> *mut [T];
}

/// The memory of [`Guarded`] buffers.
#[derive(Debug)]
pub enum InGuarded {}

// SAFETY: the buffer is borrowed for the launch.
unsafe impl<T: Pod> Source<T, InGuarded> for &Guarded<T> {
    fn raw(self) -> *const [T] {
        &raw const **self
    }
}

// SAFETY: as above, and by nothing else.
unsafe impl<T: Pod> Sink<T, InGuarded> for &mut Guarded<T> {
    fn raw_mut(self) -> *mut [T] {
        &raw mut **self
    }
}

pub(super) use sealed::Builder;

mod sealed {
    use super::{Array, Entry};

    /// The raw arguments so far. No other crate can name it, and so none can implement `Gives`.
    pub struct Builder {
        pub(in crate::host) entry: &'static Entry,
        pub(in crate::host) values: Vec<Vec<u8>>,
        pub(in crate::host) arrays: Vec<Array>,
        pub(in crate::host) shared_lens: Vec<usize>,
    }
}

pub(super) struct Array {
    pub(super) bytes: Range<usize>,
    position: usize,
    is_written: bool,
}

impl Builder {
    pub(super) fn new(entry: &'static Entry) -> Self {
        Self { entry, values: Vec::new(), arrays: Vec::new(), shared_lens: Vec::new() }
    }

    fn value<T: Plain>(&mut self, value: T) {
        // SAFETY: a plain value has no padding.
        let bytes =
            unsafe { std::slice::from_raw_parts((&raw const value).cast(), size_of::<T>()) };
        self.values.push(bytes.into());
    }

    fn name(&self) -> String {
        parameter_name(self.entry, self.values.len())
    }

    fn array<T>(&mut self, array: *const [T], is_written: bool) -> Result<(), String> {
        const { assert!(size_of::<T>() > 0, "an element must have a size") };
        let start = array.cast::<T>().expose_provenance();
        let bytes = start..start + array.len() * size_of::<T>();
        let overlaps = |it: &&Array| it.bytes.start.max(start) < it.bytes.end.min(bytes.end);
        // A benchmark that is only being listed has all its arrays at null.
        let mut rivals =
            self.arrays.iter().filter(|it| start != 0 && (is_written || it.is_written));
        if let Some(other) = rivals.find(overlaps) {
            let (other, own) = (parameter_name(self.entry, other.position), self.name());
            return Err(format!(
                "{other} and {own} overlap, and one of them is written. To work in place, read the \
                 output's own elements"
            ));
        }
        self.arrays.push(Array { bytes, position: self.values.len(), is_written });
        self.value(start);
        Ok(())
    }
}

/// An argument for the parameter `P`, or a tuple of them, with its arrays in the memory `M`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be given for `{P}`",
    note = "give a tuple with `&array` for an array, `(&array, columns)` for `Rows` and `Tiles`, \
            and a length for `Shared<T>`",
    note = "in the type of a `SafeKernel`, write a number's type `T` as `takes::Value<T>`"
)]
pub trait Gives<P, M> {
    #[doc(hidden)]
    fn give(self, to: &mut Builder) -> Result<(), String>;
}

impl<T: Plain, M> Gives<Value<T>, M> for T {
    fn give(self, to: &mut Builder) -> Result<(), String> {
        to.value(self);
        Ok(())
    }
}

impl<T, M, A: Source<T, M>> Gives<Slice<T>, M> for A {
    fn give(self, to: &mut Builder) -> Result<(), String> {
        let array = self.raw();
        to.array(array, false).map(|()| to.value(array.len()))
    }
}

impl<T, M, A: Sink<T, M>> Gives<SliceMut<T>, M> for A {
    fn give(self, to: &mut Builder) -> Result<(), String> {
        let array = self.raw_mut();
        to.array(array, true).map(|()| to.value(array.len()))
    }
}

impl<T, M, A: Sink<T, M>> Gives<Matrix<T>, M> for (A, usize) {
    fn give(self, to: &mut Builder) -> Result<(), String> {
        let (array, columns) = (self.0.raw_mut(), self.1);
        let len = array.len();
        if columns == 0 || !len.is_multiple_of(columns) {
            return Err(format!(
                "the {len} elements of {} do not make rows of {columns}",
                to.name()
            ));
        }
        if columns >= 1 << 31 {
            return Err(format!("a row of {} must have under 2³¹ elements", to.name()));
        }
        to.array(array, true)?;
        to.value(len / columns);
        to.value(columns);
        Ok(())
    }
}

impl<T, M> Gives<SharedLen<T>, M> for usize {
    fn give(self, to: &mut Builder) -> Result<(), String> {
        to.shared_lens.push(self);
        to.value(self);
        Ok(())
    }
}

macro_rules! tuples {
    ($first:ident $own:ident $($parameter:ident $argument:ident)*) => {
        #[expect(non_snake_case)]
        impl<M, $first, $own: Gives<$first, M>, $($parameter, $argument: Gives<$parameter, M>),*>
            Gives<($first, $($parameter,)*), M> for ($own, $($argument,)*)
        {
            fn give(self, to: &mut Builder) -> Result<(), String> {
                let ($own, $($argument,)*) = self;
                $own.give(to)?;
                $($argument.give(to)?;)*
                Ok(())
            }
        }

        tuples!($($parameter $argument)*);
    };
    () => {
        impl<M> Gives<(), M> for () {
            fn give(self, _: &mut Builder) -> Result<(), String> {
                Ok(())
            }
        }
    };
}

tuples!(P0 A0 P1 A1 P2 A2 P3 A3 P4 A4 P5 A5 P6 A6 P7 A7 P8 A8 P9 A9 P10 A10 P11 A11);
