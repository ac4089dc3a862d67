//! Borrowed parts of allocations.

use std::ops::Range;
use std::ptr::null_mut;

use bytemuck::Pod;
use cudarc::driver::sys::CUdeviceptr;

use crate::{Context, Error, Memory, Result};

/// A run of elements in a [`Buffer`](crate::Buffer). The GPU may change them at any time.
#[derive(Clone, Copy)]
pub struct Span<'a, T> {
    context: &'a Context,
    memory: Memory,
    address: CUdeviceptr,
    host: *mut T,
    len: usize,
}

// SAFETY: as for the buffer that it borrows.
unsafe impl<T: Pod> Send for Span<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Sync for Span<'_, T> {}

impl<'a, T: Pod> Span<'a, T> {
    pub(super) fn new(
        context: &'a Context,
        memory: Memory,
        address: CUdeviceptr,
        host: *mut T,
        len: usize,
    ) -> Self {
        Self { context, memory, address, host, len }
    }

    /// Device memory that another library allocated in `context`.
    ///
    /// # Safety
    /// `len` elements at `address` must stay allocated until all work on the span is done.
    pub unsafe fn from_device_address(context: &'a Context, address: u64, len: usize) -> Self {
        Self::new(context, Memory::Device, address, null_mut(), len)
    }

    /// The number of elements.
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The size in bytes.
    pub fn bytes(self) -> usize {
        self.len * size_of::<T>()
    }

    /// The kind of memory.
    pub fn memory(self) -> Memory {
        self.memory
    }

    /// Its address, as a kernel's output.
    pub fn ptr(self) -> *mut T {
        self.address as *mut T
    }

    /// Its address, as a kernel's input.
    pub fn const_ptr(self) -> *const T {
        self.ptr()
    }

    /// A part of it. Panics if the range is out of bounds.
    pub fn slice(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len, "{range:?} of {}", self.len);
        let address = self.address + (range.start * size_of::<T>()) as u64;
        let host =
            if self.host.is_null() { self.host } else { self.host.wrapping_add(range.start) };
        Self { address, host, len: range.len(), ..self }
    }

    /// The same bytes as elements of another type. Panics if they are not aligned for it.
    pub fn cast<U: Pod>(self) -> Span<'a, U> {
        assert!(self.address.is_multiple_of(align_of::<U>() as u64), "a misaligned cast");
        let len = self.bytes() / size_of::<U>();
        Span::new(self.context, self.memory, self.address, self.host.cast(), len)
    }

    /// Reads one element on the CPU. Panics on device memory, and out of bounds.
    pub fn read(self, index: usize) -> T {
        // SAFETY: the element is mapped and aligned, and any bytes are a valid `T`.
        unsafe { self.element(index).read_volatile() }
    }

    /// Writes one element on the CPU. Panics on device memory, and out of bounds.
    pub fn write(self, index: usize, value: T) {
        // SAFETY: the element is mapped and aligned.
        unsafe { self.element(index).write_volatile(value) }
    }

    fn element(self, index: usize) -> *mut T {
        assert!(!self.host.is_null(), "the CPU cannot reach device memory");
        self.slice(index..index + 1).host
    }

    /// The elements as an ordinary slice.
    ///
    /// # Safety
    /// Nothing else, on the CPU or the GPU, may use them while the slice lives.
    pub unsafe fn on_host(self) -> Result<&'a mut [T]> {
        // SAFETY: the elements are mapped and aligned, and the caller has them to itself.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.host_ptr()?, self.len) })
    }

    /// Where the CPU finds it. An error for device memory.
    pub fn host_ptr(self) -> Result<*mut T> {
        if self.host.is_null() {
            return Err(Error::Invalid("the CPU cannot reach device memory".into()));
        }
        Ok(self.host)
    }

    pub(crate) fn address(self) -> CUdeviceptr {
        self.address
    }

    pub(crate) fn context(self) -> &'a Context {
        self.context
    }

    /// The size of a copy between this and `len` other elements.
    pub(crate) fn bytes_shared_with(self, len: usize) -> Result<usize> {
        if self.len != len {
            let reason = format!("cannot copy between {} and {len} elements", self.len);
            return Err(Error::Invalid(reason));
        }
        Ok(self.bytes())
    }
}
