//! Which call each thread is in, published where another process can read it.
//!
//! The board is a mapped file, so it still tells the truth after its process has hung, been
//! stopped or crashed. Publishing costs two relaxed stores a call.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

use memmap2::MmapRaw;

use crate::api::NAMES;

const SLOTS: usize = 64;
const FREE: u8 = 0;
const CLAIMED: u8 = 1;
const NAMED: u8 = 2;

/// One thread's entry. It has a cache line pair to itself, so threads do not slow each other.
#[repr(C, align(128))]
struct Slot {
    /// The number of calls begun, shifted left by a byte that holds the current call plus one.
    state: AtomicU64,
    owner: AtomicU8,
    name: [AtomicU8; 64],
}

/// The table of threads and their calls.
pub struct Board(MmapRaw);

/// One thread, as the board shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadState {
    /// The thread's name.
    pub thread: String,
    /// The call that it is in, if any.
    pub call: Option<&'static str>,
    /// How many calls it has begun, which tells one long call from many short ones.
    pub calls_begun: u64,
}

static PUBLISHED: OnceLock<Board> = OnceLock::new();

impl Board {
    /// Maps the board at `path`, and creates it if it is new.
    pub fn open(path: &Path) -> io::Result<Self> {
        const BYTES: u64 = (SLOTS * size_of::<Slot>()) as u64;
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        if file.metadata()?.len() != BYTES {
            file.set_len(BYTES)?;
        }
        MmapRaw::map_raw(&file).map(Self)
    }

    /// Has this process's threads publish their calls here. Do it before the first call.
    pub fn publish(self) {
        PUBLISHED.get_or_init(|| self);
    }

    /// The living threads that have made a call.
    pub fn threads(&self) -> Vec<ThreadState> {
        let named = self.slots().iter().filter(|slot| slot.owner.load(Acquire) == NAMED);
        named
            .map(|slot| {
                let name = slot.name.iter().map(|byte| byte.load(Relaxed));
                let name: Vec<u8> = name.take_while(|&byte| byte != 0).collect();
                let state = slot.state.load(Relaxed);
                let call = usize::from(state as u8).checked_sub(1);
                ThreadState {
                    thread: String::from_utf8_lossy(&name).into_owned(),
                    call: call.and_then(|call| NAMES.get(call).copied()),
                    calls_begun: state >> 8,
                }
            })
            .collect()
    }

    fn slots(&self) -> &[Slot; SLOTS] {
        // SAFETY: the mapping is page-aligned and this long, and any bytes are valid atomics.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

/// A thread's hold on a slot. A thread beyond the last slot goes unlisted.
struct Claim(Option<&'static Slot>);

impl Claim {
    fn new() -> Self {
        let is_won =
            |slot: &&Slot| slot.owner.compare_exchange(FREE, CLAIMED, Acquire, Relaxed).is_ok();
        let slot = PUBLISHED.get().and_then(|board| board.slots().iter().find(is_won));
        if let Some(slot) = slot {
            let thread = std::thread::current();
            let name = thread.name().unwrap_or("unnamed").bytes().chain(std::iter::repeat(0));
            slot.name.iter().zip(name).for_each(|(cell, byte)| cell.store(byte, Relaxed));
            slot.owner.store(NAMED, Release);
        }
        Self(slot)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(slot) = self.0 {
            slot.owner.store(FREE, Release);
        }
    }
}

/// Runs `call` with this thread shown as being in the call numbered `index`.
#[inline]
pub(crate) fn during<R>(index: u8, call: impl FnOnce() -> R) -> R {
    thread_local!(static CLAIM: Claim = Claim::new());
    let Ok(Some(slot)) = CLAIM.try_with(|claim| claim.0) else { return call() };
    let begun = (slot.state.load(Relaxed) | 0xff) + 1;
    slot.state.store(begun | u64::from(index + 1), Relaxed);
    let result = call();
    slot.state.store(begun, Relaxed);
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_mapping_sees_the_call_until_it_returns() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("board");
        let reader = Board::open(&path).unwrap();
        Board::open(&path).unwrap().publish();
        let call_of_worker = move || {
            let worker = reader.threads().into_iter().find(|state| state.thread == "worker");
            worker.map(|state| (state.call, state.calls_begun))
        };
        let worker = std::thread::Builder::new().name("worker".into()).spawn(move || {
            assert_eq!(during(0, &call_of_worker), Some((Some(NAMES[0]), 1)));
            assert_eq!(call_of_worker(), Some((None, 1)));
            call_of_worker
        });
        assert_eq!(worker.unwrap().join().unwrap()(), None);
    }
}
