use cuprobe_driver::StreamKind::{Blocking, Legacy, NonBlocking, PerThread};

use crate::ledger::REPORT_IT;
use crate::prelude::*;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "streams/default-stream",
    revision: 1,
    question: "Is a stream in order, do events order streams, and what does the legacy default \
               stream do to the others?",
    method: "Two holds are launched on two streams of each kind, with nothing, an event or a small \
             launch on a default stream between them. The second ran beside the first if it started \
             before the first ended. Each ordered case has a control that differs in one thing.",
    rule: "Work on the legacy default stream waits for all blocking streams, and they wait for it. \
           Non-blocking streams do neither. The per-thread default stream waits for the legacy \
           stream, and for no other.",
    sources: &[source::STREAMS],
    needs: &[],
    parts: &[Part::MAIN, Part::UNBLOCKED],
    run,
    diagnose: &[
        Diagnosis::new("stream-order", &["kept", "broken"], |seen| {
            promise(seen, "overlapped/same-stream", "Two kernels on one stream")
        }),
        Diagnosis::new("event-order", &["kept", "broken"], |seen| {
            promise(seen, "overlapped/event", "Kernels with cudaStreamWaitEvent between them")
        }),
        Diagnosis::new("legacy-order", &["kept", "broken"], |seen| {
            promise(seen, "overlapped/legacy/", "Kernels that the legacy stream should keep apart")
        }),
        Diagnosis::new("non-blocking-beside-legacy", &["overlaps", "serialized"], beside_legacy),
        Diagnosis::new("legacy-launch", &["serializes", "masked", "harmless"], legacy_launch),
    ],
};

/// What lies between the two holds.
#[derive(Clone, Copy)]
enum Between {
    Nothing,
    /// The second hold goes on the first one's stream.
    SameStream,
    Event,
    LaunchOn(StreamKind),
}

const CASES: [(&str, StreamKind, Between, StreamKind); 12] = [
    ("same-stream", NonBlocking, Between::SameStream, NonBlocking),
    ("event", NonBlocking, Between::Event, NonBlocking),
    ("non-blocking-pair", NonBlocking, Between::Nothing, NonBlocking),
    ("blocking-pair", Blocking, Between::Nothing, Blocking),
    ("legacy/then-blocking", Legacy, Between::Nothing, Blocking),
    ("legacy/after-blocking", Blocking, Between::Nothing, Legacy),
    ("legacy/then-per-thread", Legacy, Between::Nothing, PerThread),
    ("legacy/between-blocking", Blocking, Between::LaunchOn(Legacy), Blocking),
    ("non-blocking-after-legacy", Legacy, Between::Nothing, NonBlocking),
    ("legacy-between-non-blocking", NonBlocking, Between::LaunchOn(Legacy), NonBlocking),
    ("per-thread-then-blocking", PerThread, Between::Nothing, Blocking),
    ("per-thread-between-blocking", Blocking, Between::LaunchOn(PerThread), Blocking),
];

fn run(lab: &Lab) -> Result<()> {
    if lab.is(&Part::UNBLOCKED) {
        let outcome = two_holds(&lab.gpu, Legacy, Between::Nothing, NonBlocking)?;
        lab.observe("unblocked", outcome.overlapped());
        return Ok(());
    }
    lab.launches_block();
    for (name, first, between, second) in CASES {
        let outcome = two_holds(&lab.gpu, first, between, second)?;
        lab.observe(format!("overlapped/{name}"), outcome.overlapped());
        if matches!(between, Between::LaunchOn(Legacy)) {
            let title = format!("Two {first} streams, with a legacy launch between their kernels");
            lab.draw(&title, outcome.bars(|hold| format!("stream {}", hold + 1)));
        }
    }
    Ok(())
}

fn two_holds(
    gpu: &Gpu,
    first: StreamKind,
    between: Between,
    second: StreamKind,
) -> Result<Outcome> {
    let (first, second, event) =
        (gpu.new_stream(first)?, gpu.new_stream(second)?, gpu.new_event()?);
    let second = if matches!(between, Between::SameStream) { &first } else { &second };
    let middle = match between {
        Between::LaunchOn(kind) => Some(Counter::new(gpu, kind)?),
        _ => None,
    };
    let outcome = gpu.hold.patiently(|trial| {
        trial.start(&first)?;
        if let Between::Event = between {
            first.record(&event)?;
            second.wait_for(&event)?;
        }
        middle.iter().try_for_each(Counter::launch)?;
        trial.start(second)?;
        trial.release_when_running(2)?;
        trial.finish()
    })?;
    middle.iter().try_for_each(Counter::check)?;
    Ok(outcome)
}

fn promise(seen: &Evidence, cases: &str, subject: &str) -> Option<Verdict> {
    let tally = seen.total(cases)?;
    let summary = format!("{subject} overlapped in {tally} trials.");
    Some(if tally.ever() {
        fault("broken", summary).cause("Suspected: the driver.").fix(REPORT_IT)
    } else {
        ok("kept", Promises, summary)
    })
}

fn beside_legacy(seen: &Evidence) -> Option<Verdict> {
    let tally = seen.tally("overlapped/non-blocking-after-legacy")?;
    let summary = format!(
        "A kernel on a non-blocking stream ran beside one on the legacy stream in {tally} trials."
    );
    Some(match tally.mostly() {
        true => ok("overlaps", Allows, summary),
        false if seen.launches_block() => {
            seen.blame_blocking_launches(note("serialized", Allows, summary), "unblocked")
        }
        false => hazard("serialized", Allows, summary)
            .cause("Suspected: the two streams share a connection, or no kernels overlap here.")
            .fix("Run streams/concurrency-limit, which tells those apart."),
    })
}

fn legacy_launch(seen: &Evidence) -> Option<Verdict> {
    let overlapped = |case: &str| seen.tally(&format!("overlapped/{case}"));
    let (with, without) = (overlapped("legacy/between-blocking")?, overlapped("blocking-pair")?);
    let counts = format!("{with} trials overlapped, and {without} without that launch");
    Some(if with.mostly() {
        note("harmless", Forbids, format!("A legacy launch left other streams alone ({counts})."))
    } else if !without.mostly() {
        note(
            "masked",
            Allows,
            format!("Streams do not overlap even without a legacy launch ({counts})."),
        )
    } else {
        let summary =
            format!("One launch on the default stream serialised two other streams ({counts}).");
        hazard("serializes", Promises, summary)
            .cause(
                "The legacy default stream waits for all blocking streams, and they wait for it.",
            )
            .fix(format!(
                "Create streams with cudaStreamNonBlocking ({} overlapped here), or compile with \
                 --default-stream per-thread ({}).",
                overlapped("legacy-between-non-blocking")?,
                overlapped("per-thread-between-blocking")?
            ))
    })
}
