//! The fixes in the words of Python's frameworks.

use crate::advice::Advice;
use crate::catalogue::*;

/// A library through which a program uses CUDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "these are their names")]
pub enum Framework {
    PyTorch,
    CuPy,
    Jax,
}

impl Framework {
    /// As its makers write it.
    pub fn name(self) -> &'static str {
        match self {
            Self::PyTorch => "PyTorch",
            Self::CuPy => "CuPy",
            Self::Jax => "JAX",
        }
    }
}

/// What to do about a hazard in one framework.
#[derive(Debug)]
pub struct Wording {
    advice: &'static [&'static Advice],
    /// Whose words these are.
    pub framework: Framework,
    /// In whole sentences.
    pub fix: &'static str,
    /// A few lines of Python without the hazard.
    pub code: &'static str,
}

impl Advice {
    /// Its fix for each framework that has words of its own for it.
    pub fn wordings(&self) -> impl Iterator<Item = &'static Wording> {
        WORDINGS.iter().filter(move |it| it.advice.contains(&self))
    }
}

use Framework::*;

static UNORDERED: [&Advice; 4] = [&MISSING_EVENT, &MISSING_EDGE, &STALE_READ, &STALE_AFTER_MEMSET];

static WORDINGS: &[Wording] = &[
    Wording {
        advice: &UNORDERED,
        framework: PyTorch,
        fix: "Call wait_stream on the stream that comes second.",
        code: "\
with torch.cuda.stream(first):
    y = f(x)
second.wait_stream(first)
with torch.cuda.stream(second):
    z = g(y)",
    },
    Wording {
        advice: &UNORDERED,
        framework: CuPy,
        fix: "Call wait_event on the stream that comes second. If the first stream's array had been \
            freed, keep it until then: CuPy's pool gives its memory out again at once.",
        code: "\
with first:
    y = f(x)
second.wait_event(first.record())
with second:
    z = g(y)",
    },
    Wording {
        advice: &UNORDERED,
        framework: Jax,
        fix: "Call block_until_ready before other code gets an array's memory. A custom call must \
            launch on the stream that XLA gives it.",
        code: "\
y = f(x).block_until_ready()
g(y.unsafe_buffer_pointer())",
    },
    Wording {
        advice: &[&REUSED_TENSOR, &EARLY_FREE],
        framework: PyTorch,
        fix: "Call record_stream on that tensor, with that stream, before it is freed.",
        code: "\
with torch.cuda.stream(side):
    y = f(x)
x.record_stream(side)
del x",
    },
    Wording {
        advice: &[&REUSED_TENSOR, &EARLY_FREE],
        framework: CuPy,
        fix: "Keep the array until that stream's work has finished.",
        code: "\
with side:
    y = f(x)
side.synchronize()
del x",
    },
    Wording {
        advice: &[&OVERWRITTEN_SOURCE],
        framework: PyTorch,
        fix: "Call synchronize, on an event after the copy or on its stream, before you refill the \
            pinned tensor.",
        code: "\
x.copy_(pinned, non_blocking=True)
copied = torch.cuda.current_stream().record_event()
copied.synchronize()
pinned.copy_(next_batch)",
    },
    Wording {
        advice: &[&OVERWRITTEN_SOURCE],
        framework: CuPy,
        fix: "Call synchronize on the copy's stream before you refill or free the pinned array.",
        code: "\
x.set(pinned, stream=stream)
stream.synchronize()
pinned[:] = next_batch",
    },
    Wording {
        advice: &[&OVERWRITTEN_SOURCE],
        framework: Jax,
        fix: "Call block_until_ready on the new array before you refill its source.",
        code: "\
x = jax.device_put(batch).block_until_ready()
batch[:] = next_batch",
    },
    Wording {
        advice: &[&EARLY_READ],
        framework: PyTorch,
        fix: "Call synchronize on the copy's stream before you read the tensor, or leave out \
            non_blocking.",
        code: "\
on_host = x.to(\"cpu\", non_blocking=True)
torch.cuda.current_stream().synchronize()
print(on_host)",
    },
    Wording {
        advice: &[&EARLY_READ],
        framework: CuPy,
        fix: "Call synchronize on the copy's stream before you read the array.",
        code: "\
x.get(stream=stream, out=pinned, blocking=False)
stream.synchronize()
print(pinned)",
    },
    Wording {
        advice: &[&EARLY_READ],
        framework: Jax,
        fix: "Call block_until_ready on the host's array before you read its memory.",
        code: "on_host = jax.device_put(x, pinned_host).block_until_ready()",
    },
    Wording {
        advice: &[&OUTSIDE_CAPTURE],
        framework: PyTorch,
        fix: "Launch on the current stream, which an extension gets from \
            at::cuda::getCurrentCUDAStream. Any other stream must first call wait_stream on it.",
        code: "\
with torch.cuda.graph(graph):
    extension(x, stream=torch.cuda.current_stream().cuda_stream)",
    },
    Wording {
        advice: &[&OUTSIDE_CAPTURE],
        framework: CuPy,
        fix: "Make the capturing stream CuPy's current stream.",
        code: "\
with cupy.cuda.ExternalStream(capturing_stream):
    kernel(grid, block, arguments)",
    },
    Wording {
        advice: &[&SYNC_IN_LOOP],
        framework: PyTorch,
        fix: "Keep the value on the GPU, and read it once after the loop. These all wait: .item(), \
            .cpu(), .tolist(), printing or testing a tensor, nonzero() and indexing by a mask, and \
            an upload without pin_memory and non_blocking=True, such as torch.tensor(x, device=...).",
        code: "\
for batch in loader:
    total += step(batch).detach()
print(total.item())",
    },
    Wording {
        advice: &[&SYNC_IN_LOOP],
        framework: CuPy,
        fix: "Keep the value on the GPU, and read it once after the loop. These all wait: .get(), \
            .item(), float(), printing or testing an array, and indexing by a mask.",
        code: "\
for batch in batches:
    total += step(batch)
print(total.get())",
    },
    Wording {
        advice: &[&SYNC_IN_LOOP],
        framework: Jax,
        fix: "Keep the value on the GPU, and read it once after the loop. These all wait: float(), \
            .item(), numpy.asarray, printing or testing an array, and block_until_ready.",
        code: "\
losses = [step(batch) for batch in batches]
print(jax.device_get(losses))",
    },
    Wording {
        advice: &[&LAUNCH_COST, &DRIVER_CONTENTION],
        framework: PyTorch,
        fix: "Replay the whole step as a graph, with torch.cuda.graph, or the model alone, with \
            make_graphed_callables. torch.compile makes graphs too, but on a small model its own \
            work in each step takes most of the saving. A loop over samples or parameters can be \
            one batched, foreach or fused operator.",
        code: "\
model = torch.cuda.make_graphed_callables(model, (example_batch,))",
    },
    Wording {
        advice: &[&LAUNCH_COST, &DRIVER_CONTENTION],
        framework: CuPy,
        fix: "Replay the step as a graph, or join its elementwise operations with cupy.fuse.",
        code: "\
with stream:
    stream.begin_capture()
    step()
    graph = stream.end_capture()
graph.launch(stream)",
    },
    Wording {
        advice: &[&LAUNCH_COST, &DRIVER_CONTENTION],
        framework: Jax,
        fix: "Put the whole step under one jax.jit, and a loop of short steps under jax.lax.scan.",
        code: "\
step = jax.jit(step)",
    },
    Wording {
        advice: &[&HOST_BOUND],
        framework: PyTorch,
        fix: "Do that work less often, on the GPU, or off this thread: in the DataLoader's workers \
            if it prepares a batch, and in a thread if it logs or saves. If the time is a library's \
            own for each step, take fewer steps, of a larger batch.",
        code: "\
loader = DataLoader(dataset, collate_fn=prepare, num_workers=8)",
    },
    Wording {
        advice: &[&HOST_BOUND],
        framework: CuPy,
        fix: "Do that work less often, in CuPy and not in NumPy, or on another thread.",
        code: "\
batch = cupy.random.rand(count)",
    },
    Wording {
        advice: &[&HOST_BOUND],
        framework: Jax,
        fix: "Do that work less often, inside the jitted step, or on another thread. If the line calls \
            a jitted function, keep its shapes the same, so that it is compiled only once. Call \
            device_put only once for an array that does not change.",
        code: "\
batch = jax.random.normal(key, shape)",
    },
    Wording {
        advice: &[&SLOW_LOADER],
        framework: PyTorch,
        fix: "Give the DataLoader more workers, and keep them between epochs.",
        code: "\
loader = DataLoader(dataset, batch_size, num_workers=8, pin_memory=True,
                    persistent_workers=True)",
    },
    Wording {
        advice: &[&ALLOCATION_CHURN, &FREE_WAITS],
        framework: PyTorch,
        fix: "Call no torch.cuda.empty_cache() in the loop. If there is none, memory is nearly full \
            and PyTorch empties its cache itself: use less, or turn on expandable_segments.",
        code: "\
for batch in loader:
    step(batch)
torch.cuda.empty_cache()",
    },
    Wording {
        advice: &[&ALLOCATION_CHURN, &FREE_WAITS],
        framework: CuPy,
        fix: "Leave CuPy's memory pool on, and call no free_all_blocks() in the loop.",
        code: "\
for batch in batches:
    step(batch)
cupy.get_default_memory_pool().free_all_blocks()",
    },
    Wording {
        advice: &[&ALLOCATION_CHURN, &FREE_WAITS],
        framework: Jax,
        fix: "Leave XLA_PYTHON_CLIENT_ALLOCATOR unset. Its platform allocator asks the driver each time.",
        code: "\
os.environ.pop(\"XLA_PYTHON_CLIENT_ALLOCATOR\", None)",
    },
    Wording {
        advice: &[&PAGEABLE_COPY, &PAGEABLE_RATE],
        framework: PyTorch,
        fix: "Pin the tensor on the host, once or in the DataLoader, and copy with non_blocking=True. \
            What is the same in each step, or is needed again, can stay on the GPU.",
        code: "\
for x, y in DataLoader(dataset, batch_size, pin_memory=True):
    x = x.to(\"cuda\", non_blocking=True)",
    },
    Wording {
        advice: &[&PAGEABLE_COPY, &PAGEABLE_RATE],
        framework: CuPy,
        fix: "Make the array on the host with cupyx.empty_pinned, once.",
        code: "\
pinned = cupyx.empty_pinned(shape, dtype)
x.set(pinned, stream=stream)",
    },
    Wording {
        advice: &[&SMALL_COPIES],
        framework: PyTorch,
        fix: "Join the values on one side, and copy them at once.",
        code: "\
values = torch.stack(losses).tolist()",
    },
    Wording {
        advice: &[&SMALL_COPIES],
        framework: CuPy,
        fix: "Join the values on one side, and copy them at once.",
        code: "\
values = cupy.stack(losses).get()",
    },
    Wording {
        advice: &[&DEMAND_PAGING],
        framework: CuPy,
        fix: "Prefetch the array once the host has written it.",
        code: "\
cupy.cuda.runtime.memPrefetchAsync(x.data.ptr, x.nbytes, device, stream.ptr)",
    },
    Wording {
        advice: &[&MAPPED_REUSE, &MAPPED_ATOMICS],
        framework: PyTorch,
        fix: "Give the kernel a tensor on the GPU, and not the pinned one.",
        code: "\
x = pinned.to(\"cuda\", non_blocking=True)",
    },
    Wording {
        advice: &[&MAPPED_REUSE, &MAPPED_ATOMICS],
        framework: CuPy,
        fix: "Give the kernel an array on the GPU, and not the pinned one.",
        code: "\
x = cupy.asarray(pinned)",
    },
    Wording {
        advice: &[&KERNEL_FAULT],
        framework: PyTorch,
        fix: "Check that operator's inputs. The usual cause is an index, a token or a class label \
            that is negative, or not below the size that it indexes.",
        code: "\
assert 0 <= tokens.min() and tokens.max() < embedding.num_embeddings",
    },
    Wording {
        advice: &[&KERNEL_FAULT],
        framework: CuPy,
        fix: "Check that kernel's indices, and that each array has the type and the size that it expects.",
        code: "\
assert x.dtype == cupy.float32 and x.size >= count",
    },
    Wording {
        advice: &[&OUT_OF_MEMORY],
        framework: PyTorch,
        fix: "If a line grows, something keeps each step's tensors: often a loss in a list or a sum, \
            which keeps its whole graph. Keep loss.detach() or loss.item(), and evaluate under \
            torch.no_grad(). If none grows, use a smaller batch or activation checkpointing.",
        code: "\
losses.append(loss.detach())",
    },
    Wording {
        advice: &[&OUT_OF_MEMORY],
        framework: CuPy,
        fix: "If a line grows, something keeps each step's arrays. Drop them, or move them to the host.",
        code: "\
results.append(x.get())",
    },
];
