//! Stream ordering: which work may run now.

use std::collections::{BTreeMap, VecDeque};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use crate::Fault;
use crate::work::{Kernel, Work};
use crate::world::{self, CURRENT, Code, Handle, Outcome, World};

/// How long a copy stays in flight if nobody waits for it, so that missing order shows.
const COPY_LATENCY: Duration = Duration::from_millis(2);
/// How long `serial-launch` keeps a launch in its batch if nobody waits for it.
const BATCH_LATENCY: Duration = Duration::from_micros(900);
/// How many unfinished operations a stream holds before a launch blocks.
pub(crate) const DEPTH: u64 = 1024;

/// A point in a stream: after this many of its operations.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    pub(crate) stream: Handle,
    pub(crate) operations: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Legacy,
    PerThread(ThreadId),
    Blocking,
    NonBlocking,
}

pub(crate) struct Stream {
    context: Handle,
    kind: Kind,
    queue: VecDeque<Operation>,
    finished: u64,
    pub(crate) captured: Option<Vec<Kernel>>,
}

struct Operation {
    work: Work,
    after: Vec<Mark>,
    not_before: Option<Instant>,
    /// Under `serial-launch`, a kernel that a synchronisation submitted has the device to itself.
    runs_alone: bool,
}

#[derive(Default)]
pub(crate) struct Queues {
    pub(crate) streams: BTreeMap<Handle, Stream>,
    /// The streams that have work, so that hundreds of idle ones cost nothing.
    busy: Vec<Handle>,
}

impl Queues {
    pub(crate) fn end_of(&self, stream: Handle) -> Mark {
        let length = |stream: &Stream| stream.finished + stream.queue.len() as u64;
        Mark { stream, operations: self.streams.get(&stream).map_or(0, length) }
    }

    fn ends_where(&self, is_wanted: impl Fn(&Stream) -> bool) -> Vec<Mark> {
        let wanted = self.busy.iter().filter(|handle| is_wanted(&self.streams[handle]));
        wanted.map(|&handle| self.end_of(handle)).collect()
    }

    pub(crate) fn ends_of_context(&self, context: Handle) -> Vec<Mark> {
        self.ends_where(|stream| stream.context == context)
    }

    pub(crate) fn has_reached(&self, marks: &[Mark]) -> bool {
        marks.iter().all(|mark| self.streams[&mark.stream].finished >= mark.operations)
    }

    /// Ends the artificial delay of work that someone now waits for.
    pub(crate) fn hurry(&mut self, marks: &[Mark]) {
        let mut marks = marks.to_vec();
        let mut hurried = BTreeMap::new();
        while let Some(mark) = marks.pop() {
            let Some(stream) = self.streams.get_mut(&mark.stream) else { continue };
            let wanted = mark.operations.saturating_sub(stream.finished) as usize;
            let so_far = hurried.entry(mark.stream).or_insert(0);
            for operation in stream.queue.iter_mut().take(wanted).skip(*so_far) {
                operation.not_before = None;
                marks.extend(&operation.after);
            }
            *so_far = wanted.max(*so_far);
        }
    }

    /// Under `serial-launch`, has the kernels that a stream still keeps in its batch run alone.
    pub(crate) fn submit_alone(&mut self, stream: Handle) {
        for operation in self.streams.get_mut(&stream).into_iter().flat_map(|it| &mut it.queue) {
            let is_batched = operation.not_before.is_some_and(|at| at > Instant::now());
            operation.runs_alone |= is_batched && operation.work.threads() > 0;
        }
    }

    fn may_run(&self, stream: &Stream, operation: &Operation) -> bool {
        if operation.work.is_running() {
            return true;
        }
        let is_due = operation.not_before.is_none_or(|at| at <= Instant::now());
        is_due && self.has_reached(&operation.after) && self.has_room(stream.context, operation)
    }

    fn has_room(&self, context: Handle, operation: &Operation) -> bool {
        let streams = self.busy.iter().map(|handle| &self.streams[handle]);
        let heads = streams.filter(|s| s.context == context).filter_map(|s| s.queue.front());
        let running: Vec<_> = heads.filter(|head| head.work.is_running()).collect();
        let threads: u64 = running.iter().map(|head| head.work.threads()).sum();
        operation.work.threads() == 0
            || running.is_empty()
            || (running.len() < world::CONCURRENT_KERNELS
                && threads < u64::from(world::MULTIPROCESSORS * world::THREADS_PER_MULTIPROCESSOR)
                && !operation.runs_alone
                && !running.iter().any(|head| head.runs_alone))
    }
}

impl World {
    pub(crate) fn new_stream(&mut self, kind: Kind) -> Handle {
        let handle = self.new_handle();
        let (context, queue) = (CURRENT.get(), VecDeque::new());
        let stream = Stream { context, kind, queue, finished: 0, captured: None };
        self.queues.streams.insert(handle, stream);
        handle
    }

    /// The stream that a handle means to this thread.
    pub(crate) fn resolve(&mut self, handle: Handle) -> Outcome<Handle> {
        self.context()?;
        let is_ours = |stream: &Stream| stream.context == CURRENT.get();
        let kind = match handle {
            0 | 1 => Kind::Legacy,
            2 => Kind::PerThread(std::thread::current().id()),
            _ if self.queues.streams.get(&handle).is_some_and(is_ours) => return Ok(handle),
            _ => return Err(Code::InvalidHandle),
        };
        let known = self.queues.streams.iter().find(|(_, s)| is_ours(s) && s.kind == kind);
        Ok(known.map(|(&handle, _)| handle).unwrap_or_else(|| self.new_stream(kind)))
    }

    /// Queues work behind the stream's earlier work and `after`, and marks its end.
    pub(crate) fn enqueue(&mut self, on: Handle, work: Work, after: Option<Mark>) -> Outcome<Mark> {
        let handle = self.resolve(on)?;
        let Stream { context, kind, .. } = self.queues.streams[&handle];
        let mut marks = self.queues.ends_where(|other| {
            let kinds = [kind, other.kind];
            other.context == context
                && kinds.contains(&Kind::Legacy)
                && !kinds.contains(&Kind::NonBlocking)
        });
        marks.extend(after);
        let delay = match work {
            Work::Transfer(_) => Some(COPY_LATENCY),
            Work::Kernel(..) if Fault::SerialLaunch.is_on() => Some(BATCH_LATENCY),
            _ => None,
        };
        let not_before = delay.map(|delay| Instant::now() + delay);
        let stream = self.queues.streams.get_mut(&handle).ok_or(Code::InvalidHandle)?;
        match (&mut stream.captured, work) {
            (Some(graph), Work::Kernel(kernel, _)) => graph.push(kernel),
            (Some(_), _) => return Err(Code::InvalidValue),
            (None, work) => {
                stream.queue.push_back(Operation {
                    work,
                    after: marks,
                    not_before,
                    runs_alone: false,
                });
                if stream.queue.len() == 1 {
                    self.queues.busy.push(handle);
                }
            }
        }
        Ok(self.queues.end_of(handle))
    }

    /// Runs work until all that is left waits for time, the host or other work.
    pub(crate) fn advance(&mut self) {
        loop {
            let mut has_moved = false;
            for handle in self.queues.busy.clone() {
                while self.finish_head(handle) {
                    has_moved = true;
                }
            }
            if !has_moved {
                return;
            }
        }
    }

    /// Runs a stream's first operation if it may run, and says whether it finished.
    fn finish_head(&mut self, handle: Handle) -> bool {
        let stream = &self.queues.streams[&handle];
        if !stream.queue.front().is_some_and(|head| self.queues.may_run(stream, head)) {
            return false;
        }
        let Some(stream) = self.queues.streams.get_mut(&handle) else { return false };
        if let Some(context) = self.contexts.get_mut(&stream.context) {
            match stream.queue[0].work.step(stream.context, context, &mut self.allocations) {
                Ok(false) => return false,
                Ok(true) => {}
                Err(code) => context.sticky_error = Some(code),
            }
        }
        stream.queue.pop_front();
        stream.finished += 1;
        if stream.queue.is_empty() {
            self.queues.busy.retain(|&busy| busy != handle);
        }
        true
    }
}
