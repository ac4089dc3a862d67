use cuprobe_record::Tally;

use crate::prelude::*;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "zero-copy/pinning",
    revision: 1,
    question: "What does it cost to pin memory, and how much can be pinned?",
    method: "Single shots of cudaMallocHost, cudaFreeHost, cudaHostRegister and cudaHostUnregister \
             at 1, 8 and 64 MiB. Registering a buffer for one copy is set beside a pageable copy \
             and a copy of a buffer that is already pinned. Then memory is pinned in pieces up \
             to cuprobe's cap: 2 GiB, or a quarter of what is available.",
    rule: "Pinning is a heavy operation, and pinned memory is a scarce resource.",
    sources: &[source::PRACTICES],
    needs: &[],
    parts: &[Part::MAIN],
    run,
    diagnose: &[
        Diagnosis::new("pinning-cost", &["outweighs-copy", "small"], pinning_cost),
        Diagnosis::new("pinning-limit", &["not-reached", "reached"], pinning_limit),
    ],
};

fn run(lab: &Lab) -> Result<()> {
    let gpu = &lab.gpu;
    let largest = lab.transfer_bytes(64 * MIB, 2)?;
    let device = gpu.words(Memory::Device, largest)?;

    for bytes in [largest / 64, largest / 8, largest].repeat(3) {
        let cost =
            |call| Figure::microseconds(sized_id(call, bytes, largest)).param("bytes", bytes);
        let rate = |way| Figure::bandwidth(sized_id(way, bytes, largest), bytes);
        let timed_copy = |host: &Buffer<u32>| -> Result<Duration> {
            let copy = Transfer::between(gpu, (host, &device), Direction::ToDevice, bytes)?;
            let time = time(|| copy.complete(&gpu.stream))?;
            copy.check().map(|()| time)
        };

        let start = Instant::now();
        let pinned = gpu.words(Memory::Pinned, bytes)?;
        let allocating = start.elapsed();
        lab.record(rate("pinned-copy"), timed_copy(&pinned)?);
        lab.record(cost("malloc-host"), allocating);
        let start = Instant::now();
        drop(pinned);
        lab.record(cost("free-host"), start.elapsed());

        if gpu.has(Attribute::HostRegister) {
            let mut host = gpu.words(Memory::Pageable, bytes)?;
            lab.record(rate("pageable-copy"), timed_copy(&host)?);
            let registering = time(|| host.register())?;
            let copying = timed_copy(&host)?;
            let unregistering = time(|| host.unregister())?;
            lab.record(cost("register"), registering);
            lab.record(cost("unregister"), unregistering);
            lab.record(rate("register-copy-unregister"), registering + copying + unregistering);
        }
    }

    if lab.is_first_round() {
        pin_up_to_the_cap(lab)?;
    }
    Ok(())
}

/// Counts the MiB that could be pinned, out of those that were asked for.
fn pin_up_to_the_cap(lab: &Lab) -> Result<()> {
    const PIECES: usize = 15;
    let piece = Memory::pinned_cap() / (PIECES + 1) / MIB;
    let mut pinned = Vec::new();
    while pinned.len() < PIECES {
        match Buffer::<u8>::new(&lab.gpu.context, Memory::Pinned, piece * MIB) {
            Ok(buffer) => pinned.push(buffer),
            Err(error) if error.is_out_of_memory() => break,
            Err(error) => return Err(error.into()),
        }
    }
    let tally = Tally { hits: (pinned.len() * piece) as u64, trials: (PIECES * piece) as u64 };
    lab.observe_many("mebibytes-pinned", tally);
    Ok(())
}

fn pinning_cost(seen: &Evidence) -> Option<Verdict> {
    let summary = format!(
        "Pinning {} with cudaMallocHost took {} ms.",
        seen.size("malloc-host")?,
        number(seen.median("malloc-host")? / 1e3)
    );
    let once = seen.show("register-copy-unregister").zip(seen.show("pageable-copy"));
    let once = once.map(|(once, pageable)| {
        format!(" Registering for one copy made {once} overall, and a pageable copy {pageable}.")
    });
    let summary = summary + &once.unwrap_or_default();
    let bytes = seen.result.measurement("pinned-copy")?.params.get("bytes")?.as_f64()?;
    let copy_microseconds = bytes / seen.median("pinned-copy")? / 1e3;
    Some(if seen.median("malloc-host")? > copy_microseconds {
        note("outweighs-copy", Allows, summary)
            .cause("The system must lock each page, and the driver must map it.")
            .fix(format!("Pin once, and reuse the buffer ({} here).", seen.show("pinned-copy")?))
    } else {
        ok("small", Allows, summary)
    })
}

fn pinning_limit(seen: &Evidence) -> Option<Verdict> {
    let tally = seen.tally("mebibytes-pinned")?;
    Some(if tally.hits == tally.trials {
        ok(
            "not-reached",
            Allows,
            format!("{} MiB were pinned, which is as far as cuprobe goes.", tally.hits),
        )
    } else {
        hazard("reached", Allows, format!("cudaMallocHost ran out of memory after {tally} MiB."))
            .cause("Suspected: the system's limit on pinned memory, which is low under WSL.")
            .fix("Pin a small ring of buffers, and stage data through it.")
    })
}
