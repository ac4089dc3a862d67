//! cust, the host library of rust-cuda.

use anyhow::Result;
use cust::launch;
use cust::memory::{AsyncCopyDestination, LockedBuffer};
use cust::prelude::*;

use crate::tasks::{COPY_WORDS, Driver, KERNEL};

pub struct Work {
    stream: Stream,
    kernel: cust::function::Function<'static>,
    counter: DeviceBuffer<u32>,
    source: LockedBuffer<u32>,
    destination: DeviceBuffer<u32>,
}

impl Work {
    pub fn new(ptx: &str) -> Result<Self> {
        // A function borrows its module, and looking it up for each launch would be unfair.
        let module = Box::leak(Box::new(Module::from_ptx(ptx, &[])?));
        Ok(Self {
            // cust drops this flag, so unlike the others its stream is a blocking one.
            stream: Stream::new(StreamFlags::NON_BLOCKING, None)?,
            kernel: module.get_function(KERNEL)?,
            counter: DeviceBuffer::from_slice(&[0])?,
            source: LockedBuffer::new(&0, COPY_WORDS)?,
            destination: DeviceBuffer::from_slice(&[0; COPY_WORDS])?,
        })
    }
}

impl Driver for Work {
    fn launch(&mut self) -> Result<()> {
        let (kernel, stream, counter) = (&self.kernel, &self.stream, self.counter.as_device_ptr());
        // SAFETY: the kernel takes one pointer, to one word.
        Ok(unsafe { launch!(kernel<<<1, 1, 0, stream>>>(counter)) }?)
    }

    fn copy(&mut self) -> Result<()> {
        // SAFETY: the source changes only while the stream is idle.
        Ok(unsafe { self.destination.async_copy_from(self.source.as_slice(), &self.stream) }?)
    }

    fn synchronize(&mut self) -> Result<()> {
        Ok(self.stream.synchronize()?)
    }

    fn read_counter(&mut self) -> Result<u32> {
        Ok(self.counter.as_host_vec()?[0])
    }

    fn read_destination(&mut self) -> Result<Vec<u32>> {
        Ok(self.destination.as_host_vec()?)
    }

    fn write_source(&mut self, words: &[u32]) -> Result<()> {
        self.source.copy_from_slice(words);
        Ok(())
    }
}
