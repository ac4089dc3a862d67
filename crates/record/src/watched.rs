//! What only the run of a watched program knows.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

/// How much of a program `cuprobe watch` saw, and how the program ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Watched {
    /// The processes that started CUDA and were watched, if that is known.
    pub processes: Option<u64>,
    /// The CUDA calls that were seen, if that is known.
    pub calls: Option<u64>,
    /// Each reason for which a race could have been missed, and how often it was met.
    pub unseen: BTreeMap<Unseen, u64>,
    /// How the program ended, unless it succeeded.
    pub failure: Option<ProgramFailure>,
    /// Where the time went, if it has a part that repeats. Of several processes, this is the first's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steady: Option<Steady>,
}

/// The part of a program that repeats, apart from its set-up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Steady {
    /// How long it took.
    pub seconds: f64,
    /// How long one step of its main loop took, on average.
    pub step_seconds: f64,
    /// The share of that time in which the GPU had no work, from 0 to 1.
    pub idle: f64,
    /// The largest parts of that share, the largest first.
    pub stretches: Vec<IdleStretch>,
    /// The largest parts of the rest.
    pub work: Vec<BusyLine>,
}

/// Work that kept the GPU busy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct BusyLine {
    /// Its operator, its kernel or its call.
    pub call: String,
    /// `FILE:LINE`, or else the program or library.
    pub place: String,
    /// Its share of the steady time.
    pub share: f64,
}

/// What an idle GPU was waiting for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct IdleStretch {
    /// What the host was doing.
    pub cause: IdleCause,
    /// Its call, or its operator.
    pub call: String,
    /// `FILE:LINE`, or else the program or library.
    pub place: String,
    /// Its share of the steady time.
    pub share: f64,
}

/// What the host does while the GPU is idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum IdleCause {
    /// It waits for a data loader.
    Loader,
    /// It runs its own code.
    Host,
    /// It runs its own code before this call, at a line that is not known.
    BeforeCall,
    /// It catches up after a wait for the GPU.
    Wait,
    /// It launches kernels that are shorter than their launches.
    Launches,
    /// It is in a slow call, such as a free or a copy of pageable memory.
    #[serde(other)]
    Call,
}

impl Watched {
    /// Counts something that went unseen.
    pub fn miss(&mut self, reason: Unseen, times: u64) {
        let count = self.unseen.entry(reason).or_default();
        *count = count.saturating_add(times);
    }
}

/// How a program that did not succeed ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum ProgramFailure {
    /// It exited with this status.
    Status(i32),
    /// The signal of this name ended it.
    Signal(String),
}

/// Why a part of a program was met, and could not be checked for races.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Unseen {
    /// A process outlived the program.
    StillRunning,
    /// A process used CUDA without the tracer.
    NoTracer,
    /// A process could not make the file that it shares with cuprobe.
    NoRoom,
    /// CUPTI would not start in a process.
    NoCupti,
    /// Another tool had CUPTI in a process, or took it.
    CuptiTaken,
    /// Records were dropped or damaged.
    DroppedRecords,
    /// The recording that was replayed is cut off or damaged.
    DamagedRecording,
    /// A process ended in the middle of a launch, a copy or a memset.
    UnfinishedCall,
    /// The driver would not tell a kernel's arguments.
    KernelArguments,
    /// The memory of a copy could not be read from its parameters.
    UnreadCopy,
    /// A function that the tracer does not know may have queued work.
    UnreadCall,
    /// Memory came from another process, or from a graphics API.
    ImportedMemory,
    /// A graph has a node that the driver does not describe, such as a conditional one.
    UnknownGraph,
    /// Accesses to one allocation were too many to compare.
    TooManyAccesses,
    /// Too many streams were busy at once.
    TooManyStreams,
    /// There were too many findings to keep.
    TooManyFindings,
    /// Two uses of the same memory race, unless a call that cannot be followed orders them.
    AssumedOrder,
    /// A kernel shares a pointer with unordered work, and no sample tells whether it writes.
    KernelWrites,
    /// The host's own accesses to a queued copy's memory were not looked for, as asked.
    HostAccesses,
    /// A reason that this version does not know.
    #[serde(other)]
    Other,
}

/// A call in a finding, in the words of its summary.
pub struct CallSite<'a> {
    /// The function or the kernel, and perhaps more about it after a comma, a space or `<<<`.
    pub call: &'a str,
    /// The function that made the call, if it is known.
    pub function: &'a str,
    /// `FILE:LINE`, or else the program or library.
    pub place: &'a str,
}

/// Gives the findings of one run their identities, the worst first.
#[derive(Default)]
pub struct Identities(HashMap<String, usize>);

impl Identities {
    /// The rule and its places. Those are sorted, since two threads can reach them in either order.
    /// Later findings with the same rule and places are numbered.
    pub fn next<'a>(
        &mut self,
        rule: &str,
        verdict: &str,
        calls: impl Iterator<Item = CallSite<'a>>,
    ) -> String {
        let place = |CallSite { call, function, place }| match place.rsplit_once(':') {
            Some((_, line)) if line.parse::<u32>().is_ok() => place.to_owned(),
            // Without a line, only what they call tells the calls of one function apart.
            _ => {
                format!("{place}:{function}:{}", call.split([',', ' ', '<']).next().unwrap_or(call))
            }
        };
        // A stall is its own call's doing, whichever work it waited for.
        let mut places =
            Vec::from_iter(calls.take(if verdict == "slow" { 1 } else { 2 }).map(place));
        places.sort();
        let identity = format!("{rule}@{}", places.join("+"));
        match self.0.entry(identity.clone()).and_modify(|count| *count += 1).or_insert(1) {
            1 => identity,
            number => format!("{identity}#{number}"),
        }
    }
}
