use cuprobe_driver::ContextFlags;

use crate::prelude::*;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "zero-copy/flags",
    revision: 1,
    question: "Does a kernel reach pinned memory without cudaDeviceMapHost, cudaHostAllocMapped \
               and cudaHostAllocPortable, and from another context or GPU?",
    method: "Each combination of flags gets a fresh process. A kernel checks a pattern through the \
             host's own pointer and adds to it, and the CPU checks the sum. The same is then tried \
             from a second context and from each other GPU. All three flags together are the \
             control.",
    rule: "With unified addressing, every context reaches memory from cudaMallocHost and \
           cudaHostAlloc whatever the flags, through the host's pointer unless it is \
           write-combined. cuda.h says that the map-host flag has had no effect since CUDA 3.2.",
    sources: &[source::ADDRESSING],
    needs: &[],
    parts: &[PARTS[0].0, PARTS[1].0, PARTS[2].0, PARTS[3].0],
    run,
    diagnose: &[
        Diagnosis::new("map-host-flag", NEED, |seen| {
            flag(seen, "cudaDeviceMapHost", "own/no-map-host")
        }),
        Diagnosis::new("mapped-flag", NEED, |seen| {
            flag(seen, "cudaHostAllocMapped", "own/no-flags")
        }),
        Diagnosis::new("portable-flag", NEED, |seen| {
            flag(seen, "cudaHostAllocPortable", "other/not-portable")
        }),
    ],
};

const NEED: &[&str] = &["not-needed", "needed", "unreachable"];

/// Each part, with its allocation's flags and whether it also tries other contexts.
const PARTS: [(Part, Memory, bool); 4] = [
    (Part::named("no-flags").with_map_host(false), Memory::Pinned, false),
    (Part::named("no-map-host").with_map_host(false), Memory::MAPPED, false),
    (Part::named("not-portable").with_map_host(true), Memory::MAPPED, true),
    (
        Part::named("all-flags").with_map_host(true),
        Memory::PinnedWith { mapped: true, portable: true },
        true,
    ),
];

fn run(lab: &Lab) -> Result<()> {
    let Some((part, memory, tries_others)) = PARTS.into_iter().find(|(part, ..)| lab.is(part))
    else {
        anyhow::bail!("no such part");
    };
    let host = lab.gpu.words(memory, 64 * KIB)?;
    let reach = |place: &str, gpu: &Gpu| {
        let failure = read_and_write(gpu, host.all()).err().map(|error| format!("{error:#}"));
        let is_reached = failure.is_none();
        lab.observe(Sighting::new(format!("{place}/{}", part.name)).detail(failure), is_reached);
        is_reached
    };
    // A bad address can spoil every context of the process, so the first one ends the trial.
    if reach("own", &lab.gpu) && tries_others {
        let flags = ContextFlags { map_host: true, ..ContextFlags::default() };
        for other in
            lab.second_context(flags)?.into_iter().chain(lab.other_gpus()?.map(|(_, gpu)| gpu))
        {
            if !reach("other", &other) {
                break;
            }
        }
    }
    Ok(())
}

fn read_and_write(gpu: &Gpu, host: Span<u32>) -> Result<()> {
    let pattern = Pattern::fresh();
    gpu.fill(host, pattern)?;
    WrongData::unless_none(gpu.compare_on(&gpu.stream, host, pattern)?)?;
    gpu.queue_add(&gpu.stream, host, 1)?;
    gpu.check(host, pattern.plus(1))
}

fn flag(seen: &Evidence, flag: &str, without: &str) -> Option<Verdict> {
    let (place, _) = without.split_once('/')?;
    let (without, control) =
        (seen.result.observation(without)?, seen.tally(&format!("{place}/all-flags"))?);
    let (tally, who) =
        (without.total(), if place == "own" { "A kernel" } else { "Another context or GPU" });
    let summary = format!("{who} read and wrote pinned memory without {flag} in {tally} trials");
    let Some(failure) = &without.detail else {
        return Some(ok("not-needed", Promises, format!("{summary}.")));
    };
    let summary = format!("{summary}: {failure}.");
    let is_cured = control.hits == control.trials;
    let name = if is_cured { "needed" } else { "unreachable" };
    let verdict = match seen.has(Attribute::UnifiedAddressing) {
        true => fault(name, summary),
        false => hazard(name, Allows, summary),
    };
    let verdict =
        verdict.cause_if(is_cured, "This driver does not map pinned memory unless asked.");
    Some(verdict.fix(format!("Pass {flag} (with all three flags, {control} worked here).")))
}
