use cuprobe_record::Tally;

use crate::ledger::REPORT_IT;
use crate::prelude::*;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "memcpy/async",
    revision: 1,
    question: "Is cudaMemcpyAsync asynchronous?",
    method: "A copy is issued while a hold runs, for pageable and pinned memory, each direction, a \
             blocking and a non-blocking stream, a hold on the same, another or the legacy stream, \
             and sizes from 4 KiB to 16 MiB. It blocked if the call returned only after the hold, \
             and overlapped if it finished during the hold. The time in the call is kept apart \
             from both, and each copy's data is checked.",
    rule: "An async copy of pageable memory might be synchronous, and the driver may \
           synchronise the stream to stage it. One of pinned memory should be fully \
           asynchronous. The programming guide says that pageable copies do not overlap other \
           work, which is stricter than what drivers do.",
    sources: &[source::COPIES, source::EXECUTION],
    needs: &[],
    parts: &[Part::MAIN, Part::UNBLOCKED],
    run,
    diagnose: &[
        Diagnosis::new("pageable-call", &["blocks", "returns"], pageable_call),
        Diagnosis::new("pinned-call", &["returns", "blocks"], pinned_call),
        Diagnosis::new("pageable-overlap", &["overlaps", "serialized"], |seen| {
            overlap(seen, "pageable")
        }),
        Diagnosis::new("pinned-overlap", &["overlaps", "serialized"], |seen| {
            overlap(seen, "pinned")
        }),
        Diagnosis::new("copy-order", &["kept", "broken"], copy_order),
    ],
};

const SIZES: [usize; 6] = [4 * KIB, 64 * KIB, MIB, 2 * MIB, 4 * MIB, 16 * MIB];

/// The kind of the copy's stream, where the hold runs, and whether CUDA orders the copy behind it.
const PLACES: [(StreamKind, &str, bool); 6] = [
    BESIDE,
    (StreamKind::NonBlocking, "same", true),
    (StreamKind::NonBlocking, "legacy", false),
    (StreamKind::Blocking, "other", false),
    (StreamKind::Blocking, "same", true),
    (StreamKind::Blocking, "legacy", true),
];
const BESIDE: (StreamKind, &str, bool) = (StreamKind::NonBlocking, "other", false);

struct Seen {
    in_call: Duration,
    blocked: bool,
    overlapped: bool,
    is_behind_hold: bool,
}

impl Proof for Seen {
    fn is_settled(&self) -> bool {
        !self.blocked && (self.overlapped || self.is_behind_hold)
    }
}

fn run(lab: &Lab) -> Result<()> {
    let gpu = &lab.gpu;
    // Where launches block, the hold is over before the copy is issued: only overlap can be asked.
    let is_brief = lab.is(&Part::UNBLOCKED) || lab.launches_block();
    let (places, sizes) =
        if is_brief { (&[BESIDE][..], &[MIB][..]) } else { (&PLACES[..], &SIZES[..]) };
    let largest = gpu.fit(Memory::Device, 16 * MIB, 4)?;
    let device = gpu.words(Memory::Device, largest)?;
    let (other, legacy) =
        (gpu.new_stream(StreamKind::Blocking)?, gpu.new_stream(StreamKind::Legacy)?);

    for memory in [Memory::Pageable, Memory::Pinned] {
        let host = gpu.words(memory, largest)?;
        for &(kind, hold, is_behind_hold) in places {
            let stream = gpu.new_stream(kind)?;
            let held = match hold {
                "same" => &stream,
                "other" => &other,
                _ => &legacy,
            };
            for direction in Direction::BOTH {
                for &bytes in sizes.iter().filter(|&&bytes| bytes <= largest) {
                    let transfer = || Transfer::between(gpu, (&host, &device), direction, bytes);
                    let seen = copy_during_hold(gpu, transfer, &stream, held, is_behind_hold)?;

                    let cell = format!("{memory}/{kind}/{hold}/{direction}/{bytes}");
                    let params = [
                        ("memory", memory.to_string().into()),
                        ("direction", direction.to_string().into()),
                        ("stream", kind.to_string().into()),
                        ("hold", hold.into()),
                        ("bytes", bytes.into()),
                    ];
                    let event = |what| Sighting::new(format!("{what}/{cell}")).params(&params);
                    if lab.is(&Part::UNBLOCKED) {
                        lab.observe(format!("unblocked/{memory}"), seen.overlapped);
                        continue;
                    }
                    lab.observe(event("overlapped"), seen.overlapped);
                    if !is_brief {
                        lab.observe(event("blocked"), seen.blocked);
                        let figure = Figure::microseconds(format!("call/{cell}")).params(&params);
                        lab.record(figure.unjudged(), seen.in_call);
                    }
                }
            }
        }
    }
    Ok(())
}

fn copy_during_hold<'a>(
    gpu: &Gpu,
    transfer: impl Fn() -> Result<Transfer<'a>>,
    stream: &Stream,
    held: &Stream,
    is_behind_hold: bool,
) -> Result<Seen> {
    let (done, unheld) = (gpu.new_event()?, transfer()?);
    let own_time = time(|| unheld.complete(stream))?;
    gpu.hold.patiently_for(own_time, |trial| {
        let transfer = transfer()?;
        let hold = trial.start(held)?;
        let in_call = time(|| transfer.queue(stream))?;
        let blocked = trial.has_ended(hold);
        stream.record(&done)?;
        // A copy that has to wait gets time enough to jump the queue, and not the whole hold.
        let (start, grace) = (Instant::now(), Duration::from_micros(200) + 2 * own_time);
        trial.wait_until(|| Ok(done.is_done()? || (is_behind_hold && start.elapsed() > grace)))?;
        let overlapped = done.is_done()? && !trial.has_ended(hold);
        trial.finish()?;
        transfer.check()?;
        Ok(Seen { in_call, blocked, overlapped, is_behind_hold })
    })
}

/// How a pageable copy in one direction fares behind a kernel on its own stream, by size.
fn by_size(seen: &Evidence, direction: Direction) -> String {
    let sizes = |blocked: bool| {
        SIZES.into_iter().filter(move |bytes| {
            let cell = format!("blocked/pageable/non-blocking/same/{direction}/{bytes}");
            seen.tally(&cell).is_some_and(|tally| tally.mostly() == blocked)
        })
    };
    match (sizes(false).next_back(), sizes(true).next()) {
        (Some(returns), Some(blocks)) => {
            format!(
                "returned at once at {} and waited at {}",
                size(returns as u64),
                size(blocks as u64)
            )
        }
        (None, _) => "waited at every size".into(),
        (_, None) => "never waited".into(),
    }
}

/// How many of the cases for one kind of memory mostly blocked.
fn blocked_cases(seen: &Evidence, memory: &str) -> Option<Tally> {
    let cases = seen.under(&format!("blocked/{memory}/"));
    let hits = cases.iter().filter(|case| case.total().mostly()).count() as u64;
    (!cases.is_empty()).then_some(Tally { hits, trials: cases.len() as u64 })
}

fn pageable_call(seen: &Evidence) -> Option<Verdict> {
    let (pageable, pinned) = (blocked_cases(seen, "pageable")?, blocked_cases(seen, "pinned")?);
    if !pageable.ever() {
        let summary = format!("cudaMemcpyAsync of pageable memory blocked in {pageable} cases.");
        return Some(ok("returns", Allows, summary));
    }
    let summary = format!(
        "cudaMemcpyAsync of pageable memory blocked behind a kernel: to the device it {}, and to \
         the host it {}.",
        by_size(seen, Direction::ToDevice),
        by_size(seen, Direction::ToHost)
    );
    let cause = "The driver stages pageable data on the calling thread, through a small buffer.";
    let in_call = seen.show(&format!("call/pinned/non-blocking/same/h2d/{}", 4 * MIB))?;
    Some(hazard("blocks", Allows, summary).cause_if(!pinned.ever(), cause).headline().fix(format!(
        "Use cudaMallocHost or cudaHostRegister ({pinned} cases blocked here; 4 MiB took {in_call} \
         in the call)."
    )))
}

fn pinned_call(seen: &Evidence) -> Option<Verdict> {
    let cases = blocked_cases(seen, "pinned")?;
    let summary = format!("cudaMemcpyAsync of pinned memory blocked in {cases} cases.");
    Some(if cases.ever() {
        hazard("blocks", Allows, summary)
            .cause("Suspected: a profiler, or a virtual GPU that forwards each call.")
            .fix("Run without it, or issue copies from a thread of their own.")
    } else {
        ok("returns", Allows, summary)
    })
}

/// How often copies in one direction overlapped a kernel. Small ones can take another path through
/// the driver, so they stay out of it.
fn beside_kernel(seen: &Evidence, memory: &str, direction: Direction) -> Option<Tally> {
    let cell =
        |bytes| seen.tally(&format!("overlapped/{memory}/non-blocking/other/{direction}/{bytes}"));
    let tally: Tally = SIZES.into_iter().filter(|&bytes| bytes >= MIB).filter_map(cell).sum();
    (tally.trials > 0).then_some(tally)
}

fn overlap(seen: &Evidence, memory: &str) -> Option<Verdict> {
    let [up, down] = Direction::BOTH.map(|direction| beside_kernel(seen, memory, direction));
    let (up, down) = (up?, down?);
    let summary = format!(
        "A {memory} copy on a non-blocking stream finished while a kernel ran on another stream in \
         {up} trials to the device, and {down} to the host."
    );
    if up.mostly() && down.mostly() {
        return Some(ok("overlaps", Allows, summary));
    }
    let failing = if up.mostly() { Direction::ToHost } else { Direction::ToDevice };
    let (verdict, pinned) =
        (hazard("serialized", Allows, summary), beside_kernel(seen, "pinned", failing)?);
    Some(if seen.launches_block() {
        seen.blame_blocking_launches(verdict, &format!("unblocked/{memory}"))
    } else if pinned.mostly() {
        verdict
            .cause("This driver overlaps such a copy only if its memory is pinned.")
            .fix(format!("Use cudaMallocHost ({pinned} overlapped here)."))
    } else {
        verdict
            .cause("Suspected: no free copy engine, or streams that share a connection.")
            .fix("Check asyncEngineCount, and that CUDA_DEVICE_MAX_CONNECTIONS is not set low.")
    })
}

fn copy_order(seen: &Evidence) -> Option<Verdict> {
    let behind = PLACES.iter().filter(|(_, _, is_behind_hold)| *is_behind_hold);
    let groups = behind.flat_map(|(kind, hold, _)| {
        ["pageable", "pinned"]
            .map(|memory| seen.total(&format!("overlapped/{memory}/{kind}/{hold}/")))
    });
    let tally: Tally = groups.sum::<Option<_>>()?;
    let summary =
        format!("A copy finished before a kernel that it had to wait for in {tally} trials.");
    Some(if tally.ever() {
        fault("broken", summary).cause("Suspected: the driver.").fix(REPORT_IT)
    } else {
        ok("kept", Promises, summary)
    })
}
