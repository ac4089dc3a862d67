//! The simulated machine, and the lock that every call takes.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;

use crate::memory::Allocations;
use crate::queue::{Mark, Queues};
use crate::work::{Kernel, Stamp};

pub(crate) const MULTIPROCESSORS: u32 = 2;
pub(crate) const THREADS_PER_MULTIPROCESSOR: u32 = 1024;
pub(crate) const CONCURRENT_KERNELS: usize = 32;
pub(crate) const DEVICE_BYTES: usize = 64 << 20;
const POLL: Duration = Duration::from_micros(100);

/// What the API hands out for contexts, streams, events and the rest.
pub(crate) type Handle = usize;
pub(crate) type Outcome<T = ()> = Result<T, Code>;

/// The `CUresult` codes that the simulator gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    InvalidValue = 1,
    OutOfMemory = 2,
    StubLibrary = 34,
    NoDevice = 100,
    InvalidDevice = 101,
    InvalidContext = 201,
    InvalidPtx = 218,
    InvalidHandle = 400,
    NotFound = 500,
    NotReady = 600,
    IllegalAddress = 700,
    PeerAccessAlreadyEnabled = 704,
    PeerAccessNotEnabled = 705,
    LaunchFailed = 719,
}

pub(crate) struct Context {
    pub(crate) device: i32,
    pub(crate) is_primary: bool,
    pub(crate) peers: Vec<Handle>,
    /// A kernel's failure, which every later call in the context reports.
    pub(crate) sticky_error: Option<Code>,
}

#[derive(Default)]
pub(crate) struct Event {
    pub(crate) mark: Option<Mark>,
    pub(crate) stamp: Stamp,
}

#[derive(Default)]
pub(crate) struct World {
    handles_made: Handle,
    pub(crate) contexts: BTreeMap<Handle, Context>,
    pub(crate) queues: Queues,
    pub(crate) events: BTreeMap<Handle, Event>,
    /// The names of each module's kernels.
    pub(crate) modules: BTreeMap<Handle, Vec<String>>,
    pub(crate) graphs: BTreeMap<Handle, Vec<Kernel>>,
    /// The stream of each cuBLAS handle, and whether its results go to device memory.
    pub(crate) blas_handles: BTreeMap<Handle, (Handle, bool)>,
    pub(crate) allocations: Allocations,
}

thread_local!(pub(crate) static CURRENT: Cell<Handle> = const { Cell::new(0) });

impl World {
    pub(crate) fn new_handle(&mut self) -> Handle {
        self.handles_made += 1;
        // Small numbers name the default streams.
        self.handles_made << 4
    }

    /// The calling thread's context.
    pub(crate) fn context(&mut self) -> Outcome<&mut Context> {
        let context = self.contexts.get_mut(&CURRENT.get()).ok_or(Code::InvalidContext)?;
        context.sticky_error.map_or(Ok(context), Err)
    }
}

fn lock() -> MutexGuard<'static, World> {
    static WORLD: LazyLock<Mutex<World>> = LazyLock::new(Mutex::default);
    WORLD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Changes the world, and then runs whatever work that lets run.
pub(crate) fn with<T>(change: impl FnOnce(&mut World) -> Outcome<T>) -> Outcome<T> {
    static BACKGROUND: Once = Once::new();
    BACKGROUND.call_once(|| {
        std::thread::spawn(|| {
            loop {
                std::thread::sleep(2 * POLL);
                lock().advance();
            }
        });
    });
    let mut world = lock();
    let result = change(&mut world);
    world.advance();
    result
}

/// Blocks the calling thread until the work before each mark is done.
pub(crate) fn wait_for(marks: &[Mark]) -> Outcome {
    with(|world| {
        world.queues.hurry(marks);
        Ok(())
    })?;
    loop {
        if with(|world| Ok(world.queues.has_reached(marks)))? {
            return with(|world| world.context().map(drop));
        }
        std::thread::sleep(POLL);
    }
}

/// Blocks the calling thread until everything in its context is done.
pub(crate) fn wait_for_context() -> Outcome {
    wait_for(&with(|world| Ok(world.queues.ends_of_context(CURRENT.get())))?)
}

/// The number of devices that `CUDA_VISIBLE_DEVICES` leaves. They are alike, so which does not matter.
pub(crate) fn device_count() -> i32 {
    match std::env::var("CUDA_VISIBLE_DEVICES") {
        Ok(list) => list.split(',').take_while(|id| matches!(id.trim(), "0" | "1")).count() as i32,
        Err(_) => 2,
    }
}
