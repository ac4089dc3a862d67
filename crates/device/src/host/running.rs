//! The GPU thread that this OS thread is running, as the device API sees it.
//!
//! A suspended kernel may be resumed on another OS thread, and the compiler assumes that a
//! thread-local's address never changes within a function. So only functions that are never inlined
//! and never suspend may touch one.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::panic::Location;
use std::sync::LazyLock;
use std::sync::atomic::{self, AtomicU32, Ordering};
use std::time::Instant;

pub(super) type Yielder = corosensei::Yielder<(), Wait>;

/// What one lane shows the rest of its warp. `mma.sync` needs the most: six words.
pub(super) type Offer = [u32; 6];

/// Where a thread is in its launch.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) thread: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) block_size: [u32; 3],
    pub(crate) grid_size: [u32; 3],
    /// Its position in the block with x fastest, which decides its warp and lane.
    pub(crate) rank: u32,
    /// Its block's position in the cluster.
    pub(crate) block_rank: u32,
    pub(crate) shared: *mut u8,
}

/// Why a thread gave up the CPU.
#[derive(Clone, Copy)]
pub(crate) enum Wait {
    /// The barrier with this number, called from here. `sync_threads` is 0.
    Barrier(u32, &'static Location<'static>),
    Cluster,
    /// An operation of the whole warp, by name.
    Warp(&'static str, Offer),
    /// `sync_warp` with a mask that has only some lanes.
    Lanes(u32),
    /// An mbarrier's phase, which lasts while the lowest bit of this word is that of the number.
    Phase(*const i32, u32),
    Sleep,
    /// It touched this address, and cannot go on.
    #[cfg_attr(not(unix), expect(dead_code))]
    Fault(usize),
}

/// What the executor shares with the threads of the cluster that it is running.
#[derive(Default)]
pub(super) struct Common {
    /// The start of each block's shared memory.
    pub(super) shared: Vec<*mut u8>,
    pub(super) shared_bytes: usize,
    /// What the lanes offered at the last operation of the warp that is running.
    pub(super) offers: Cell<*const [Offer; 32]>,
    /// The bytes of shared memory that atomics have touched, if races are being looked for.
    pub(super) atomics: RefCell<Option<Vec<Range<usize>>>>,
    /// Whether the kernel orders its accesses by more than barriers: fences, mbarriers, a cluster
    /// or a part of a warp.
    pub(super) has_own_ordering: Cell<bool>,
}

/// The asynchronous copies that one thread has not yet waited for.
#[derive(Default)]
pub(crate) struct Copies {
    pub(crate) open: Vec<PendingCopy>,
    pub(crate) groups: Vec<Vec<PendingCopy>>,
}

/// It fills `bytes`, of which it takes `read` from memory and leaves the rest zero.
pub(crate) struct PendingCopy {
    pub(crate) to: *mut u8,
    pub(crate) from: *const u8,
    pub(crate) bytes: usize,
    pub(crate) read: usize,
}

/// What a GPU thread keeps at the base of its own stack.
struct Thread<'a> {
    place: &'a Place,
    common: &'a Common,
    yielder: &'a Yielder,
    copies: RefCell<Copies>,
}

thread_local! {
    static CURRENT: Cell<*const ()> = const { Cell::new(std::ptr::null()) };
}

#[inline(never)]
fn set_current(thread: *const Thread) {
    CURRENT.set(thread.cast());
}

#[inline(never)]
fn try_current<'a>() -> Option<&'a Thread<'a>> {
    // SAFETY: the pointer is set only while the coroutine that holds the `Thread` is running, and
    // only that coroutine can be the caller.
    unsafe { CURRENT.get().cast::<Thread>().as_ref() }
}

#[inline]
fn current<'a>() -> &'a Thread<'a> {
    try_current().expect("the device API can be called only from a running kernel")
}

/// Runs `body` as the GPU thread at `place`. The executor calls [`leave`] when it has the CPU back.
pub(super) fn enter(place: &Place, common: &Common, yielder: &Yielder, body: impl FnOnce()) {
    let thread = Thread { place, common, yielder, copies: RefCell::default() };
    set_current(&thread);
    body();
}

/// Notes that no kernel is running on this OS thread.
pub(super) fn leave() {
    set_current(std::ptr::null());
}

#[cfg(unix)]
pub(super) fn is_in_kernel() -> bool {
    try_current().is_some()
}

/// Where the calling thread is.
#[inline]
pub(crate) fn place() -> Place {
    *current().place
}

static MULTIPROCESSORS: AtomicU32 = AtomicU32::new(1);

/// Sets how many multiprocessors the blocks of a launch are dealt out to on the CPU. It starts as 1.
pub fn set_multiprocessors(count: u32) {
    MULTIPROCESSORS.store(count.max(1), Ordering::Relaxed);
}

pub(crate) fn multiprocessor() -> u32 {
    place().block[0] % MULTIPROCESSORS.load(Ordering::Relaxed)
}

/// Suspends the calling thread until the executor has served `wait`.
pub(crate) fn wait(wait: Wait) {
    let thread = current();
    thread.yielder.suspend(wait);
    set_current(thread);
}

/// Meets the rest of the warp, and gives each lane's `words`. They last until the thread next waits.
pub(crate) fn exchange<'a, const N: usize>(name: &'static str, words: [u32; N]) -> &'a [Offer; 32] {
    let mut offer = Offer::default();
    offer[..N].copy_from_slice(&words);
    wait(Wait::Warp(name, offer));
    // SAFETY: the executor sets this for each turn, and changes the offers only when all lanes wait.
    unsafe { &*current().common.offers.get() }
}

pub(crate) fn with_copies(change: impl FnOnce(&mut Copies)) {
    change(&mut current().copies.borrow_mut());
}

pub(crate) fn shared_memory_of(block_rank: u32) -> *mut u8 {
    let start = current().common.shared.get(block_rank as usize);
    *start.unwrap_or_else(|| panic!("the cluster has no block of rank {block_rank}"))
}

/// Whether this address is in the shared memory of a block of the running cluster.
pub(crate) fn is_shared(address: usize) -> bool {
    try_current().is_some_and(|Thread { common, .. }| {
        common.shared.iter().any(|start| address.wrapping_sub(start.addr()) < common.shared_bytes)
    })
}

pub(crate) fn note_atomic(address: usize, bytes: usize) {
    if let Some(thread) = try_current()
        && let Some(atomics) = &mut *thread.common.atomics.borrow_mut()
        && let Some(offset) = address.checked_sub(thread.place.shared.addr())
    {
        atomics.push(offset..offset + bytes);
    }
}

pub(crate) fn note_own_ordering() {
    try_current().inspect(|thread| thread.common.has_own_ordering.set(true));
}

pub(crate) fn fence() {
    note_own_ordering();
    atomic::fence(Ordering::SeqCst);
}

/// Nanoseconds on a steady clock that, like a GPU's, is far from zero.
pub(crate) fn clock() -> u64 {
    const FIRST_READING: u64 = 1 << 40;
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    FIRST_READING + START.elapsed().as_nanos() as u64
}
