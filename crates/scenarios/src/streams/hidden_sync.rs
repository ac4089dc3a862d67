use cuprobe_driver::Pooled;
use cuprobe_kernels::probe::first_use;

use crate::prelude::*;
use crate::surroundings::cublas_obstacle;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "streams/hidden-sync",
    revision: 1,
    question: "Which calls wait for a running kernel, delay another stream, or stall another \
               thread?",
    method: "Each call is made while a hold runs on a blocking stream, and a second thread then \
             launches a kernel on another. The call blocks if it returns only after the hold. It \
             stalls the thread if that launch does, and delays the stream if that kernel starts \
             only after the hold. Making no call is the control. A kernel's first launch is tried \
             under lazy and eager loading, and the first cublasCreate is also timed with no hold.",
    rule: "Any CUDA call may block. Plain cudaMemcpy and cudaMemset use the legacy default stream. \
           Under lazy loading, a kernel's first use may have to synchronise the context.",
    sources: &[source::COPIES, source::STREAMS, source::LOADING],
    needs: &[],
    parts: &[LAZY, EAGER, UNHELD],
    run,
    diagnose: &[
        Diagnosis::new("free", EFFECTS, |seen| {
            let cause = "Freeing first waits for all work on the device.";
            let fix = ("cudaFreeAsync", "Use cudaMallocAsync and cudaFreeAsync");
            Some(judge(seen, &["cudaFree", "cudaFree of managed memory"], cause, fix)?.headline())
        }),
        Diagnosis::new("unpin", EFFECTS, |seen| {
            let cause = "Unpinning first waits for all work on the device.";
            let fix = ("cudaMemcpyAsync", "Pin buffers once, and reuse them for copies");
            judge(seen, &["cudaFreeHost", "cudaHostUnregister"], cause, fix)
        }),
        Diagnosis::new("allocate", EFFECTS, |seen| {
            let calls = ["cudaMalloc", "cudaMallocManaged", "cudaMallocHost", "cudaHostRegister"];
            let cause = "Allocating changes the GPU's page tables.";
            judge(
                seen,
                &calls,
                cause,
                ("cudaMallocAsync", "Allocate early, or with cudaMallocAsync"),
            )
        }),
        Diagnosis::new("stream-ordered", EFFECTS, |seen| {
            let calls = ["cudaMallocAsync", "cudaFreeAsync", "cudaMemcpyAsync", "cudaMemsetAsync"];
            judge(seen, &calls, "The streams share a connection.", NO_CALL)
        }),
        Diagnosis::new("memcpy", EFFECTS, |seen| {
            let fix =
                ("cudaMemcpyAsync", "Use cudaMemcpyAsync with pinned memory on your own stream");
            judge(seen, &["cudaMemcpy"], ON_LEGACY, fix)
        }),
        Diagnosis::new("memset", EFFECTS, |seen| {
            let fix = ("cudaMemsetAsync", "Use cudaMemsetAsync on your own stream");
            judge(seen, &["cudaMemset"], ON_LEGACY, fix)
        }),
        Diagnosis::new("callback", EFFECTS, |seen| {
            judge(seen, &["cudaLaunchHostFunc"], "The callback holds up its connection.", NO_CALL)
        }),
        Diagnosis::new("first-launch", EFFECTS, |seen| {
            let cause = "Lazy loading loads a kernel at its first use, and that waits for the GPU.";
            let fix =
                (EAGER_LAUNCH, "Launch each kernel once early, or set CUDA_MODULE_LOADING=EAGER");
            judge(seen, &[LAZY_LAUNCH], cause, fix)
        }),
        Diagnosis::new("cublas-create", EFFECTS, cublas_create),
    ],
};

const LAZY: Part = Part { environment: &[("CUDA_MODULE_LOADING", "LAZY")], ..Part::named("lazy") };
const EAGER: Part =
    Part { environment: &[("CUDA_MODULE_LOADING", "EAGER")], ..Part::named("eager") };
const UNHELD: Part =
    Part { name: "unheld", applies: |machine, _| cublas_obstacle(machine).is_none(), ..LAZY };

const LAZY_LAUNCH: &str = "A kernel's first launch";
const EAGER_LAUNCH: &str = "A kernel's first launch under eager loading";
const FIRST_HANDLE: &str = "The first cublasCreate";
const LATER_HANDLE: &str = "A later cublasCreate";
const NOTHING: &str = "nothing";

/// A call that happens once in a process gets one trial, so its hold is a long one.
const FIRST_LAUNCH_HOLD: Duration = Duration::from_millis(150);
const FIRST_HANDLE_HOLD: Duration = Duration::from_millis(500);
const WORDS: usize = 64 * KIB;

/// Prepares what a call needs, and has the witness watch the call itself.
type Case = fn(&Gpu, Witness) -> Result<Effects>;

const CALLS: [(&str, Option<Attribute>, Case); 16] = [
    (NOTHING, None, |_, witness| witness.watch(|| Ok(()))),
    ("cudaMalloc", None, |gpu, witness| allocate(gpu, witness, Memory::Device)),
    ("cudaFree", None, |gpu, witness| free(gpu, witness, Memory::Device)),
    ("cudaMallocHost", None, |gpu, witness| allocate(gpu, witness, Memory::Pinned)),
    ("cudaFreeHost", None, |gpu, witness| free(gpu, witness, Memory::Pinned)),
    ("cudaMallocManaged", Some(Attribute::ManagedMemory), |gpu, witness| {
        allocate(gpu, witness, Memory::Managed)
    }),
    ("cudaFree of managed memory", Some(Attribute::ManagedMemory), |gpu, witness| {
        free(gpu, witness, Memory::Managed)
    }),
    ("cudaMallocAsync", Some(Attribute::MemoryPools), |_, witness| {
        let other = witness.other;
        witness.watch(|| Ok(Pooled::new(other, 4 * WORDS)?))
    }),
    ("cudaFreeAsync", Some(Attribute::MemoryPools), |_, witness| {
        let pooled = Pooled::new(witness.other, 4 * WORDS)?;
        witness.watch(|| dropping(pooled))
    }),
    ("cudaHostRegister", Some(Attribute::HostRegister), |gpu, witness| {
        let mut buffer = gpu.alloc::<u32>(Memory::Pageable, WORDS)?;
        witness.watch(|| Ok(buffer.register()?))
    }),
    ("cudaHostUnregister", Some(Attribute::HostRegister), |gpu, witness| {
        let mut buffer = gpu.alloc::<u32>(Memory::Registered, WORDS)?;
        witness.watch(|| Ok(buffer.unregister()?))
    }),
    ("cudaMemset", None, |gpu, witness| {
        let buffer = gpu.alloc(Memory::Device, WORDS)?;
        witness.watch(|| Ok(gpu.context.memset(buffer.all(), 1)?))
    }),
    ("cudaMemsetAsync", None, |gpu, witness| {
        let (buffer, other) = (gpu.alloc(Memory::Device, WORDS)?, witness.other);
        witness.watch(|| Ok(other.memset(buffer.all(), 1)?))
    }),
    ("cudaMemcpy", None, |gpu, witness| {
        let (to, from) =
            (gpu.alloc::<u32>(Memory::Device, WORDS)?, gpu.alloc(Memory::Pinned, WORDS)?);
        witness.watch(|| Ok(gpu.context.memcpy_to_device(to.all(), from.all())?))
    }),
    ("cudaMemcpyAsync", None, |gpu, witness| {
        let (to, from) =
            (gpu.alloc::<u32>(Memory::Device, WORDS)?, gpu.alloc(Memory::Pinned, WORDS)?);
        let other = witness.other;
        witness.watch(|| Ok(other.copy(to.all(), from.all())?))
    }),
    ("cudaLaunchHostFunc", None, |_, witness| {
        let held = witness.held;
        witness.watch(|| Ok(held.empty_callback()?))
    }),
];

fn allocate(gpu: &Gpu, witness: Witness, memory: Memory) -> Result<Effects> {
    witness.watch(|| gpu.alloc::<u32>(memory, WORDS))
}

fn free(gpu: &Gpu, witness: Witness, memory: Memory) -> Result<Effects> {
    let buffer = gpu.alloc::<u32>(memory, WORDS)?;
    witness.watch(|| dropping(buffer))
}

fn dropping<T>(owner: T) -> Result<()> {
    drop(owner);
    Ok(())
}

fn run(lab: &Lab) -> Result<()> {
    lab.need_asynchronous_launches()?;
    let gpu = &lab.gpu;
    if lab.is(&UNHELD) {
        return time_first_handle(lab, "first-cublas-create");
    }
    let streams = gpu.new_streams(StreamKind::Blocking, 2)?;
    let (held, other) = (&streams[0], &streams[1]);
    let witness = |trial| Witness { trial, held, other };
    CALLS[0].2(gpu, witness(gpu.hold.trial(Duration::ZERO)))?;

    let word = gpu.alloc(Memory::Device, 1)?;
    let first_launch = witness(gpu.hold.trial(FIRST_LAUNCH_HOLD)).watch(|| {
        // SAFETY: the kernel writes the one word.
        Ok(unsafe { other.launch(&gpu.kernel(&first_use)?, Launch::new(1, 1), (word.ptr(), 7)) }?)
    })?;
    gpu.check(word.all(), Pattern::constant(7))?;
    if lab.is(&EAGER) {
        first_launch.observe(lab, EAGER_LAUNCH);
        if cublas_obstacle(lab.machine).is_none() && lab.is_first_round() && !lab.options.quick {
            time_first_handle(lab, "first-cublas-create-eager")?;
        }
        return Ok(());
    }
    first_launch.observe(lab, LAZY_LAUNCH);
    if !lab.driver.loads_lazily() {
        lab.caveat("this driver has no lazy loading, so every kernel was loaded with its module");
    }

    for (name, _, case) in CALLS.iter().filter(|(_, need, _)| need.is_none_or(|it| gpu.has(it))) {
        // A first run, whose hold ends at once, pays for any set-up inside the driver.
        let own_time = time(|| case(gpu, witness(gpu.hold.trial(Duration::ZERO))).map(drop))?;
        gpu.hold
            .patiently_for(own_time, |trial| case(gpu, Witness { trial, held, other }))?
            .observe(lab, name);
    }

    if cublas_obstacle(lab.machine).is_none() {
        let cublas = lab.cublas()?;
        let create = |trial: Trial| {
            Witness { trial, held, other }.watch(|| Ok(cublas.handle(&gpu.context)?))
        };
        create(gpu.hold.trial(FIRST_HANDLE_HOLD))?.observe(lab, FIRST_HANDLE);
        gpu.hold.patiently(create)?.observe(lab, LATER_HANDLE);
    }
    Ok(())
}

fn time_first_handle(lab: &Lab, id: &str) -> Result<()> {
    let (cublas, start) = (lab.cublas()?, Instant::now());
    let _handle = cublas.handle(&lab.gpu.context)?;
    lab.record(Figure::microseconds(id), start.elapsed());
    Ok(())
}

const EFFECTS: &[&str] = &["harmless", "blocks", "delays", "unclear"];
const ON_LEGACY: &str = "It uses the legacy default stream, which waits for all blocking streams.";
const NO_CALL: (&str, &str) = (NOTHING, "Make the call when no long kernel runs");

/// The verdict on a group of calls. The fix is the name of a control, and the advice that it tests.
fn judge(seen: &Evidence, calls: &[&str], cause: &str, fix: (&str, &str)) -> Option<Verdict> {
    if Effects::of(seen, NOTHING)?.any() {
        let summary = "Another stream does not run beside a kernel here even when no call is made.";
        return Some(note("unclear", Allows, summary).fix("Run streams/concurrency-limit."));
    }
    let calls: Vec<_> =
        calls.iter().filter_map(|&call| Some((call, Effects::of(seen, call)?))).collect();
    let sentences = calls.chunk_by(|a, b| a.1 == b.1).map(|alike| {
        let names: Vec<_> = alike.iter().map(|&(call, _)| call).collect();
        match names.split_last() {
            Some((last, [_, ..])) => {
                format!("{} and {last} each {}.", names[..names.len() - 1].join(", "), alike[0].1)
            }
            _ => format!("{} {}.", alike[0].0, alike[0].1),
        }
    });
    let sentences: Vec<_> = sentences.collect();
    let summary = sentences.join(" ");
    let verdict = match calls.iter().map(|(_, it)| (it.blocks_caller, it.any())).max()? {
        (true, _) => hazard("blocks", Allows, summary),
        (false, true) => hazard("delays", Allows, summary),
        (false, false) => return Some(ok("harmless", Allows, summary)),
    };
    let (control, advice) = (Effects::of(seen, fix.0), fix.1);
    let is_cured = fix != NO_CALL && control.is_some_and(|control| !control.any());
    let measured = match control {
        Some(control) if fix != NO_CALL => format!(" (here that {control})"),
        _ => String::new(),
    };
    Some(verdict.cause_if(is_cured, cause).fix(format!("{advice}{measured}.")))
}

fn cublas_create(seen: &Evidence) -> Option<Verdict> {
    let alone = Duration::from_secs_f64(seen.median("first-cublas-create")? / 1e6);
    let shown = format!("{} ms", number(alone.as_secs_f64() * 1e3));
    if Effects::of(seen, FIRST_HANDLE)?.any() && alone > FIRST_HANDLE_HOLD / 2 {
        let summary = format!(
            "{FIRST_HANDLE} takes {shown} by itself, too long to tell whether it also waits."
        );
        return Some(note("unclear", Allows, summary).fix("Create handles at start-up."));
    }
    let eager = seen.median("first-cublas-create-eager");
    let eager = eager.map(|micros| format!(", or {} s under eager loading", number(micros / 1e6)));
    let cause = format!(
        "It loads cuBLAS's kernels, which waits for the GPU. On an idle one it takes {shown}{}.",
        eager.unwrap_or_default()
    );
    judge(
        seen,
        &[FIRST_HANDLE],
        &cause,
        (LATER_HANDLE, "Create a handle at start-up, before any others"),
    )
}
