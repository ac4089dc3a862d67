//! The threads that run together on the CPU, and the rules by which their waits end.
//!
//! They are those of one cluster, which for most kernels is one block.

use corosensei::Coroutine;

use super::guarded::GARBAGE;
use super::running::{Offer, Wait};

pub(super) const WARP: usize = 32;

#[derive(Clone, Copy)]
pub(super) enum State {
    Ready,
    Waiting(Wait),
    Exited,
}

pub(super) struct Thread {
    pub(super) state: State,
    /// Present from its first instruction to its last, so threads that never wait share one stack.
    pub(super) coroutine: Option<Coroutine<(), Wait, ()>>,
}

#[derive(Clone)]
pub(super) struct Warp {
    /// What its lanes offered at its last operation.
    pub(super) offers: [Offer; WARP],
    /// How many operations its lanes have made together.
    pub(super) operations: u32,
}

#[derive(Default)]
pub(super) struct Block {
    /// By rank.
    pub(super) threads: Vec<Thread>,
    pub(super) warps: Vec<Warp>,
    /// How many barriers its threads have passed.
    pub(super) barriers: u32,
}

/// Names a thread of a block, given its rank.
pub(super) type Namer<'a> = &'a dyn Fn(usize) -> String;

impl Block {
    /// Makes it a block of `threads` that has not started.
    pub(super) fn reset(&mut self, threads: usize) {
        self.threads.clear();
        self.threads.resize_with(threads, || Thread { state: State::Ready, coroutine: None });
        self.warps.resize(threads.div_ceil(WARP), Warp { offers: [[0; _]; _], operations: 0 });
        self.warps.iter_mut().for_each(|warp| warp.operations = 0);
        self.barriers = 0;
    }

    pub(super) fn has_exited(&self) -> bool {
        self.threads.iter().all(|thread| matches!(thread.state, State::Exited))
    }

    pub(super) fn any_waits(&self, for_this: impl Fn(Wait) -> bool) -> bool {
        self.threads.iter().any(|it| matches!(it.state, State::Waiting(wait) if for_this(wait)))
    }

    /// Ends these waits, and says whether there were any.
    pub(super) fn release(&mut self, is_over: impl Fn(Wait) -> bool) -> bool {
        let mut released = false;
        for thread in &mut self.threads {
            if matches!(thread.state, State::Waiting(wait) if is_over(wait)) {
                (thread.state, released) = (State::Ready, true);
            }
        }
        released
    }

    /// Ends each wait that is over, and says whether there was one. If `is_strict`, every thread
    /// must reach a barrier, and at the same line.
    pub(super) fn serve(&mut self, is_strict: bool, name: Namer) -> Result<bool, String> {
        let warps = self.complete_warp_operations(name)? | self.release_parts_of_warps();
        let phases = self.release(|wait| {
            // SAFETY: the word is in shared memory, and the thread read it before it began to wait.
            matches!(wait, Wait::Phase(word, phase) if (unsafe { *word } as u32 ^ phase) & 1 == 1)
        });
        let first = self.threads.iter().find_map(|thread| match thread.state {
            State::Waiting(Wait::Barrier(number, _)) => Some(number),
            _ => None,
        });
        let is_at_it = |wait| matches!(wait, Wait::Barrier(number, _) if Some(number) == first);
        if warps || phases || !all_wait(&self.threads, is_at_it) {
            return Ok(warps || phases);
        }
        if is_strict {
            self.check_barrier(name)?;
        }
        self.barriers += 1;
        Ok(self.release(|_| true))
    }

    fn complete_warp_operations(&mut self, name: Namer) -> Result<bool, String> {
        let mut completed = false;
        for (index, (lanes, warp)) in self.threads.chunks_mut(WARP).zip(&mut self.warps).enumerate()
        {
            if !all_wait(lanes, |wait| matches!(wait, Wait::Warp(..))) {
                continue;
            }
            let mut first = None;
            warp.offers = [[GARBAGE; _]; _];
            for (rank, (lane, slot)) in (index * WARP..).zip(lanes.iter_mut().zip(&mut warp.offers))
            {
                let State::Waiting(Wait::Warp(operation, offer)) = lane.state else { continue };
                let (other, expected) = *first.get_or_insert((rank, operation));
                if operation != expected {
                    let (other, this) = (name(other), name(rank));
                    return Err(format!(
                        "{other} is in {expected}, and {this} of the same warp is in {operation}"
                    ));
                }
                (*slot, lane.state, completed) = (offer, State::Ready, true);
            }
            warp.operations += 1;
        }
        Ok(completed)
    }

    fn release_parts_of_warps(&mut self) -> bool {
        let mut released = false;
        for lanes in self.threads.chunks_mut(WARP) {
            for first in 0..lanes.len() {
                let State::Waiting(Wait::Lanes(mask)) = lanes[first].state else { continue };
                let members = (0..lanes.len()).filter(|lane| mask >> lane & 1 == 1);
                let is_there = |wait| matches!(wait, Wait::Lanes(own) if own == mask);
                if members.clone().all(|lane| all_wait(&lanes[lane..=lane], is_there)) {
                    released = true;
                    for lane in members {
                        if let State::Waiting(_) = lanes[lane].state {
                            lanes[lane].state = State::Ready;
                        }
                    }
                }
            }
        }
        released
    }

    fn check_barrier(&self, name: Namer) -> Result<(), String> {
        let line = |thread: &Thread| match thread.state {
            State::Waiting(Wait::Barrier(_, line)) => Some(line),
            _ => None,
        };
        let lines = || self.threads.iter().map(line).enumerate();
        let Some((first, expected)) = lines().find(|(_, line)| line.is_some()) else {
            return Ok(());
        };
        let Some((other, _)) = lines().find(|(_, line)| *line != expected) else { return Ok(()) };
        let [first, other] = [first, other].map(|rank| self.describe(rank, name));
        Err(format!(
            "only some threads reach a barrier: {first}, but {other}. Every thread of a block must \
             make the same call, so move it out of the branch and return only after it"
        ))
    }

    /// A thread for each of the different things that threads are waiting for.
    pub(super) fn describe_waits(&self, name: Namer) -> String {
        let mut seen = Vec::new();
        let is_new = |&rank: &usize| {
            let doing = self.describe(rank, &|_| String::new());
            let is_new = !seen.contains(&doing);
            seen.push(doing);
            is_new && !matches!(self.threads[rank].state, State::Exited)
        };
        let examples = (0..self.threads.len()).filter(is_new).map(|rank| self.describe(rank, name));
        examples.collect::<Vec<_>>().join("; ")
    }

    fn describe(&self, rank: usize, name: Namer) -> String {
        let doing = match self.threads[rank].state {
            State::Waiting(Wait::Barrier(0, line)) => format!("waits in sync_threads at {line}"),
            State::Waiting(Wait::Barrier(number, line)) => {
                format!(
                    "waits for its block in barrier {number}, of a `Shared` or a `Reducer`, at {line}"
                )
            }
            State::Waiting(Wait::Cluster) => "waits in cluster::sync".to_owned(),
            State::Waiting(Wait::Warp(operation, _)) => {
                format!("waits for its warp in {operation}")
            }
            State::Waiting(Wait::Lanes(mask)) => format!("waits in sync_warp({mask:#x})"),
            State::Waiting(Wait::Phase(_, phase)) => {
                format!("waits for an mbarrier's phase of parity {}", phase & 1)
            }
            State::Exited => "has exited".to_owned(),
            State::Ready | State::Waiting(Wait::Sleep | Wait::Fault(_)) => "is running".to_owned(),
        };
        format!("{} {doing}", name(rank))
    }
}

/// Whether all that have not exited wait for this.
pub(super) fn all_wait(threads: &[Thread], for_this: impl Fn(Wait) -> bool) -> bool {
    threads.iter().all(|thread| match thread.state {
        State::Ready => false,
        State::Waiting(wait) => for_this(wait),
        State::Exited => true,
    })
}
