//! Graphs, made by stream capture.

use std::ptr::null_mut;

use cudarc::driver::sys::{CUgraphExec, CUstreamCaptureMode};

use crate::api::{self, output};
use crate::{Context, Result, Stream};

/// Captured work that is ready to be replayed.
pub struct Graph {
    raw: CUgraphExec,
    context: Context,
}

// SAFETY: a graph may move between threads. It may not be used by two at once, so it is not Sync.
unsafe impl Send for Graph {}

impl Graph {
    /// Records what `enqueue` puts on `stream`, without running it.
    pub fn capture(stream: &Stream, enqueue: impl FnOnce() -> Result<()>) -> Result<Self> {
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is alive, the pointers are to live handles, and the captured graph is
        // destroyed once, after its last use.
        unsafe {
            api::cuStreamBeginCapture_v2(stream.enter()?, mode)?;
            let enqueued = enqueue();
            let graph = output(null_mut(), |raw| api::cuStreamEndCapture(stream.enter()?, raw))?;
            let ready = output(null_mut(), |raw| api::cuGraphInstantiateWithFlags(raw, graph, 0));
            api::cuGraphDestroy(graph)?;
            let ready = Self { raw: ready?, context: stream.context().clone() };
            enqueued.map(|()| ready)
        }
    }

    /// `cudaGraphLaunch`
    ///
    /// # Safety
    /// All memory that the captured work uses must still be allocated.
    pub unsafe fn replay(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both handles are alive, and the caller vouches for the memory.
        unsafe { api::cuGraphLaunch(self.raw, stream.enter()?) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again.
        self.context.release(|| unsafe { api::cuGraphExecDestroy(self.raw) });
    }
}
