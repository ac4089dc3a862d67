use cuprobe_record::Link;

use crate::prelude::*;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "memcpy/bandwidth",
    revision: 1,
    question: "How fast are copies between host and device, by size and kind of memory?",
    method: "Copies from 4 KiB to 512 MiB go each way from pageable, pinned, write-combined, \
             registered and huge-page memory. Pageable copies take wall time, and the others are \
             timed by events behind a hold. `both-ways` adds up two pinned copies in opposite \
             directions, `device-copy` counts bytes read and bytes written, and a latency is one \
             4 KiB copy with its synchronisation. A figure without a size in its name is the \
             largest.",
    rule: "CUDA promises no rate. Pinned memory gives the highest bandwidth between host and \
           device.",
    source: source::PRACTICES,
    needs: &[],
    parts: &[Part::MAIN],
    run,
    diagnose: &[
        Diagnosis::new("link", &["healthy", "degraded", "slow"], link),
        Diagnosis::new("pageable-cost", &["slower", "level"], pageable_cost),
    ],
};

const SMALLER_SIZES: [usize; 6] = [4 * KIB, 32 * KIB, 256 * KIB, 2 * MIB, 16 * MIB, 64 * MIB];

fn run(lab: &Lab) -> Result<()> {
    let gpu = &lab.gpu;
    let largest = lab.transfer_bytes(512 * MIB, 3)?;
    let sizes = || SMALLER_SIZES.into_iter().filter(|&bytes| bytes < largest).chain([largest]);
    let point = |series: &str, bytes: usize| {
        let size = size(bytes as u64).replace(' ', "");
        let id = if bytes == largest { series.to_owned() } else { format!("{series}/{size}") };
        Figure::bandwidth(id, bytes).series(series)
    };
    let link = limits::link(lab.machine);
    let (device, second_device) =
        (gpu.words(Memory::Device, largest)?, gpu.words(Memory::Device, largest)?);
    let pinned = gpu.words(Memory::Pinned, largest)?;

    let each_way = |host: &Buffer<u32>| -> Result<()> {
        let memory = host.all().memory();
        for (direction, bytes) in
            Direction::BOTH.into_iter().flat_map(|way| sizes().map(move |it| (way, it)))
        {
            let series = format!("{memory}-{direction}");
            let is_headline =
                ["pinned-h2d", "pinned-d2h", "pageable-h2d"].contains(&series.as_str());
            let figure =
                point(&series, bytes).limit(link).headline_if(is_headline && bytes == largest);
            let copy = Transfer::between(gpu, (host, &device), direction, bytes)?;
            if memory == Memory::Pageable {
                lab.measure(figure, wall_timer(|| copy.complete(&gpu.stream)), || copy.check())?;
            } else {
                let timer = gpu.device_timer(&gpu.stream, || copy.queue(&gpu.stream))?;
                lab.measure(figure, timer, || copy.check())?;
            }
            if bytes == SMALLER_SIZES[0] && matches!(memory, Memory::Pageable | Memory::Pinned) {
                let copy = Transfer::between(gpu, (host, &device), direction, bytes)?;
                let figure =
                    Figure::microseconds(format!("{series}-latency")).param("bytes", bytes);
                lab.measure(figure, wall_timer(|| copy.complete(&gpu.stream)), || copy.check())?;
            }
        }
        Ok(())
    };

    each_way(&pinned)?;
    each_way(&gpu.words(Memory::Pageable, largest)?)?;
    let write_combined = gpu.words(Memory::WriteCombined, largest)?;
    each_way(&write_combined)?;
    drop(write_combined);
    if gpu.has(Attribute::HostRegister) {
        each_way(&gpu.words(Memory::Registered, largest)?)?;
        match gpu.words(Memory::HugePages, largest)? {
            huge if huge.has_huge_pages() => each_way(&huge)?,
            _ => lab.caveat("the system gave no transparent huge pages, so they were not measured"),
        }
    }

    let second_pinned = gpu.words(Memory::Pinned, largest)?;
    let up = Transfer::new(gpu, device.all(), pinned.all())?;
    let down = Transfer::new(gpu, second_pinned.all(), second_device.all())?;
    let (side, fork, join) =
        (gpu.new_stream(StreamKind::NonBlocking)?, gpu.new_event()?, gpu.new_event()?);
    let both_ways = gpu.device_timer(&gpu.stream, || -> Result<()> {
        gpu.stream.record(&fork)?;
        side.wait_for(&fork)?;
        up.queue(&gpu.stream)?;
        down.queue(&side)?;
        side.record(&join)?;
        Ok(gpu.stream.wait_for(&join)?)
    })?;
    let figure = Figure::bandwidth("both-ways", largest).per(2).limit(link.map(|rate| 2.0 * rate));
    lab.measure(figure, both_ways, || up.check().and_then(|()| down.check()))?;

    for bytes in sizes() {
        let copy = Transfer::between(gpu, (&second_device, &device), Direction::ToDevice, bytes)?;
        let figure = point("device-copy", bytes).per(2).limit(limits::memory(lab.machine));
        lab.measure(figure, gpu.device_timer(&gpu.stream, || copy.queue(&gpu.stream))?, || {
            copy.check()
        })?;
    }
    Ok(())
}

/// Whether a link that is busy runs below what the GPU and its slot allow.
pub(crate) fn degraded_link(gpu: &cuprobe_record::Gpu) -> Option<(Link, Link)> {
    let (link, best) = (gpu.link?, gpu.best_link?);
    (link.width < best.width || link.generation < best.generation).then_some((link, best))
}

fn link(seen: &Evidence) -> Option<Verdict> {
    /// Packet overhead alone leaves 75 to 90%.
    const LEAST_PERCENT: f64 = 50.0;
    let gpu = seen.machine.gpus.first()?;
    let (up, down) = (seen.percent_of_limit("pinned-h2d")?, seen.percent_of_limit("pinned-d2h")?);
    let rates = format!(
        "Pinned copies ran at {} up and {} down: {up:.0}% and {down:.0}% of {}.",
        seen.show("pinned-h2d")?,
        seen.show("pinned-d2h")?,
        gpu.link?
    );
    Some(if let Some((_, best)) = degraded_link(gpu) {
        hazard("degraded", Allows, format!("{rates} The GPU can do {best}."))
            .cause("Suspected: a narrower slot, a riser, or a card that is badly seated.")
            .fix("Check the slot's wiring and the firmware's lane settings, and reseat the card.")
            .headline()
    } else if up.min(down) < LEAST_PERCENT {
        hazard("slow", Allows, rates)
            .cause("Suspected: a narrower link upstream, a shared switch, or slow host memory.")
            .fix("Look at the path in `nvidia-smi topo -m` and `lspci -tv`, and at other traffic.")
            .headline()
    } else {
        ok("healthy", Allows, rates)
    })
}

fn pageable_cost(seen: &Evidence) -> Option<Verdict> {
    let (ratio, pinned) = (seen.ratio("pinned-h2d", "pageable-h2d")?, seen.show("pinned-h2d")?);
    let summary = format!(
        "Pageable memory went to the device at {} and came back at {}.",
        seen.show("pageable-h2d")?,
        seen.show("pageable-d2h")?
    );
    Some(if ratio > 1.5 {
        note("slower", Allows, summary)
            .cause("The driver first copies it through a pinned buffer, on one thread.")
            .fix(format!("Use cudaMallocHost ({pinned} here, {ratio:.1} times as fast)."))
    } else {
        ok("level", Allows, format!("{summary} Pinned memory went at {pinned}."))
    })
}
