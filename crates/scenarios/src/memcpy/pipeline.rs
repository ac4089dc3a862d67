use cuprobe_driver::Event;
use cuprobe_record::Activity;

use crate::prelude::*;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "memcpy/pipeline",
    revision: 1,
    question: "What does it gain to copy, compute and copy back in chunks? How long does a small \
               copy wait behind a large one?",
    method: "64 MiB of pinned data goes up, through a kernel that takes about as long as the copy, \
             and back, in 1 to 64 chunks on 1 to 4 streams, on the wall clock. Then a 4 KiB copy each way is \
             timed alone, and beside a large copy on another stream: one in the same direction, one \
             in the other, and a 1 MiB piece of one.",
    rule: "Copies of pinned memory can overlap kernels on other streams, and with two copy engines \
           each other. Copies in one direction may run one after the other.",
    sources: &[source::PRACTICES],
    needs: &[],
    parts: &[Part::MAIN],
    run,
    diagnose: &[
        Diagnosis::new("chunking", &["gains", "no-gain"], chunking),
        Diagnosis::new("small-upload", &["waits", "passes"], |seen| {
            small_copy(seen, Direction::ToDevice)
        }),
        Diagnosis::new("small-download", &["waits", "passes"], |seen| {
            small_copy(seen, Direction::ToHost)
        }),
    ],
};

/// Chunks and streams. The first is the unpipelined program, and the second the control.
const SHAPES: [(usize, usize); 8] =
    [(1, 1), (16, 1), (2, 2), (4, 2), (16, 2), (4, 4), (16, 4), (64, 4)];

fn id((chunks, streams): (usize, usize)) -> String {
    format!("{chunks}-chunks-{streams}-streams")
}

fn run(lab: &Lab) -> Result<()> {
    let gpu = &lab.gpu;
    lab.launches_block();
    let bytes = gpu.fit(Memory::Device, lab.transfer_bytes(64 * MIB, 2)?, 32)?;
    let device = gpu.words(Memory::Device, bytes)?;
    let (input, output) = (gpu.words(Memory::Pinned, bytes)?, gpu.words(Memory::Pinned, bytes)?);
    let streams = gpu.new_streams(StreamKind::NonBlocking, 4)?;
    let repeats = 8 * gpu.multiprocessors;

    let process = |(chunks, used): (usize, usize), mark: &mut dyn FnMut(usize) -> Result<()>| {
        let words = device.all().len() / chunks;
        for chunk in 0..chunks {
            let (range, lane) = (chunk * words..(chunk + 1) * words, chunk % used);
            let (stream, on_device) = (&streams[lane], device.slice(range.clone()));
            mark(lane)?;
            stream.copy(on_device, input.slice(range.clone()))?;
            mark(lane)?;
            gpu.queue_churn(stream, on_device, repeats)?;
            mark(lane)?;
            stream.copy(output.slice(range), on_device)?;
            mark(lane)?;
        }
        anyhow::Ok(gpu.context.synchronize()?)
    };

    for shape in SHAPES {
        let pattern = Pattern::fresh();
        gpu.fill(input.all(), pattern)?;
        gpu.fill(output.all(), Pattern::POISON)?;
        let timer = wall_timer(|| process(shape, &mut |_| Ok(())));
        let check = || gpu.check(output.all(), pattern.churned(repeats));
        lab.measure(Figure::bandwidth(id(shape), bytes), timer, check)?;
    }

    for (shape, title) in [((1, 1), "in one piece"), ((4, 4), "in four chunks")] {
        let mut marks: Vec<(usize, Event)> = Vec::new();
        process(shape, &mut |lane| {
            // Uploads take turns anyway. Saying so keeps the wait for a turn out of their bars.
            if marks.len().is_multiple_of(4) && !marks.is_empty() {
                streams[lane].wait_for(&marks[marks.len() - 3].1)?;
            }
            let event = gpu.new_event()?;
            streams[lane].record(&event)?;
            marks.push((lane, event));
            Ok(())
        })?;
        draw(lab, &format!("Copy, compute and copy back, {title}"), &marks)?;
    }

    time_small_copies(lab, (&input, &device), &streams[0])
}

/// Each chunk has four marks: before its three steps, and after the last.
fn draw(lab: &Lab, title: &str, marks: &[(usize, Event)]) -> Result<()> {
    let mut bars = Vec::new();
    for chunk in marks.chunks(4) {
        let steps = [Activity::CopyToDevice, Activity::Kernel, Activity::CopyToHost];
        for (step, activity) in chunk.windows(2).zip(steps) {
            let (start, end) = (step[0].1.since(&marks[0].1)?, step[1].1.since(&marks[0].1)?);
            bars.push((format!("stream {}", step[0].0 + 1), activity, start, end));
        }
    }
    lab.draw(title, bars);
    Ok(())
}

fn time_small_copies(
    lab: &Lab,
    buffers: (&Buffer<u32>, &Buffer<u32>),
    beside: &Stream,
) -> Result<()> {
    let gpu = &lab.gpu;
    let bytes = buffers.0.all().bytes();
    let (host, device) = (gpu.words(Memory::Pinned, 4 * KIB)?, gpu.words(Memory::Device, 4 * KIB)?);
    for direction in Direction::BOTH {
        let opposite =
            if direction == Direction::ToHost { Direction::ToDevice } else { Direction::ToHost };
        let large_copies = [
            ("alone", direction, 4),
            ("behind-large", direction, bytes),
            ("behind-opposite", opposite, bytes),
            ("behind-piece", direction, MIB.min(bytes)),
        ];
        for (name, large_direction, large_bytes) in large_copies.repeat(3) {
            let large = Transfer::between(gpu, buffers, large_direction, large_bytes)?;
            let small = Transfer::between(gpu, (&host, &device), direction, 4 * KIB)?;
            if name == "alone" { large.complete(beside) } else { large.queue(beside) }?;
            // The query makes Windows submit the copy, and the pause lets a large one get going.
            beside.is_done()?;
            if large_bytes == bytes {
                let start = Instant::now();
                while start.elapsed() < Duration::from_micros(100) {}
                if beside.is_done()? {
                    continue;
                }
            }
            let wait = time(|| small.complete(&gpu.stream))?;
            small.check().and_then(|()| large.check())?;
            let figure = Figure::microseconds(format!("small-{direction}-{name}"));
            lab.record(figure.param("bytes", large_bytes), wait);
        }
    }
    Ok(())
}

fn chunking(seen: &Evidence) -> Option<Verdict> {
    let gains = SHAPES
        .into_iter()
        .filter_map(|shape| Some((seen.ratio(&id(shape), &id(SHAPES[0]))?, shape)));
    let (gain, (chunks, streams)) = gains.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let summary = format!(
        "Copying, computing and copying back ran at {} in one piece. The best split was {gain:.1} \
         times as fast.",
        seen.show(&id(SHAPES[0]))?
    );
    Some(if gain > 1.2 {
        let one_stream = seen.ratio(&id(SHAPES[1]), &id(SHAPES[0]))?;
        note("gains", Allows, summary)
            .cause_if(one_stream < gain, "In one piece, each engine waits for the one before it.")
            .fix(format!(
                "Use {chunks} chunks on {streams} streams ({} here).",
                seen.show(&id((chunks, streams)))?
            ))
    } else if seen.launches_block() {
        seen.blame_blocking_launches(note("no-gain", Allows, summary), "")
    } else {
        note("no-gain", Allows, summary)
            .cause(
                "Suspected: copies and kernels do not overlap here, or one step dwarfs the rest.",
            )
            .fix("Run memcpy/async, which shows whether they overlap.")
    })
}

fn small_copy(seen: &Evidence, direction: Direction) -> Option<Verdict> {
    let id = |case: &str| format!("small-{direction}-{case}");
    let summary = format!(
        "A 4 KiB copy to the {} took {} behind a {} copy on another stream, and {} alone.",
        if direction == Direction::ToHost { "host" } else { "device" },
        seen.show(&id("behind-large"))?,
        seen.size(&id("behind-large"))?,
        seen.show(&id("alone"))?
    );
    if seen.ratio(&id("behind-large"), &id("alone"))? < 15.0 {
        return Some(ok("passes", Allows, summary));
    }
    let is_direction_the_cause = seen.ratio(&id("behind-large"), &id("behind-opposite"))? > 3.0;
    let cause = format!(
        "Copies in one direction share an engine, which finishes each before the next. Behind a \
         copy the other way it took {}.",
        seen.show(&id("behind-opposite"))?
    );
    Some(hazard("waits", Allows, summary).cause_if(is_direction_the_cause, &cause).fix(format!(
        "Feed large copies in pieces, one at a time ({} behind 1 MiB here).",
        seen.show(&id("behind-piece"))?
    )))
}
