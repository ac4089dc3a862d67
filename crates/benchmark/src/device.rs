//! The GPU that variants are loaded into.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use cuprobe_device::host::Entry;
use cuprobe_device::ptx::{self, Images, Unsupported};
use cuprobe_driver::cublas::{Cublas, Handle};
use cuprobe_driver::{
    Attribute, Context, Driver, Function, Launch, Module, Stream, StreamKind, Version,
};
use cuprobe_harness::instruments::{Gpu, Skip};
use cuprobe_harness::prelude::environment;
use cuprobe_harness::{Lab, Options, Replacement};

/// The most that cuBLAS's manual recommends for any card. A card that is nearly full gets less.
const CUBLAS_WORKSPACE: usize = 32 << 20;

/// Where a case has its arrays.
#[derive(Clone, Copy)]
pub(crate) enum Place<'a> {
    /// It is declared only to learn its variants and its size, on this GPU if one is known.
    Nowhere(Option<&'a Device<'a>>),
    Cpu,
    Gpu(&'a Device<'a>),
}

impl<'a> Place<'a> {
    pub(crate) fn device(self) -> Option<&'a Device<'a>> {
        match self {
            Self::Nowhere(device) => device,
            Self::Cpu => None,
            Self::Gpu(device) => Some(device),
        }
    }
}

pub(crate) struct Device<'a> {
    pub(crate) stream: Arc<Stream>,
    pub(crate) is_simulated: bool,
    pub(crate) multiprocessors: u32,
    /// The harness's instruments. Under a profiler there are none, so no other kernel is launched.
    pub(crate) gpu: Option<&'a Gpu>,
    driver: Driver,
    options: &'a Options,
    kernels: Images,
    /// What `--ptx` gave in place of the built-in kernels.
    replacement: Option<Replacement>,
    /// PTX that is not loaded again, and the module that stands for it.
    preloaded: Option<(&'a str, &'a Module)>,
    /// By the address of their text.
    modules: RefCell<HashMap<usize, Rc<Module>>>,
    cublas: OnceCell<Handle>,
    cublas_obstacle: Option<String>,
}

/// A call or a whole variant, ready to run.
pub(crate) struct Loaded<'a> {
    pub(crate) run: Box<dyn Fn() -> Result<()> + 'a>,
    /// Whether `run` only queues work, as it does except on the simulator.
    pub(crate) is_queued: bool,
    /// Absent for cuBLAS, whose kernels we cannot see.
    pub(crate) resources: Option<Resources>,
}

/// What a kernel takes of a multiprocessor.
#[derive(Clone, Copy)]
pub(crate) struct Resources {
    pub(crate) registers: u32,
    /// A thread's local memory, which holds spilled registers and arrays with run-time indices.
    pub(crate) local_bytes: u32,
    /// The share of a multiprocessor's warps that its blocks can fill, in percent.
    pub(crate) occupancy: f64,
}

impl Resources {
    pub(crate) fn worse(self, other: Self) -> Self {
        Self {
            registers: self.registers.max(other.registers),
            local_bytes: self.local_bytes.max(other.local_bytes),
            occupancy: self.occupancy.min(other.occupancy),
        }
    }
}

pub(crate) fn is_built_in(crate_name: &str) -> bool {
    crate_name == cuprobe_kernels::ptx::IMAGES.crate_name()
}

impl<'a> Device<'a> {
    pub(crate) fn new(
        driver: Driver,
        context: &Context,
        kernels: Images,
        options: &'a Options,
    ) -> Result<Self> {
        let is_replaceable = is_built_in(kernels.crate_name());
        Ok(Self {
            stream: Stream::new(context, StreamKind::NonBlocking)?.into(),
            is_simulated: driver.is_simulated(),
            multiprocessors: context.device().attribute(Attribute::Multiprocessors)?,
            gpu: None,
            driver,
            options,
            kernels,
            replacement: if is_replaceable { options.replacement()? } else { None },
            preloaded: None,
            modules: RefCell::default(),
            cublas: OnceCell::new(),
            cublas_obstacle: None,
        })
    }

    /// A scenario's GPU, on which `module` has the built-in `sm_70` kernels.
    pub(crate) fn in_lab(lab: &'a Lab, kernels: Images, module: &'a Module) -> Result<Self> {
        Ok(Self {
            gpu: Some(lab.gpu),
            preloaded: Some((lab.ptx, module)),
            cublas_obstacle: environment::cublas_obstacle(lab.machine),
            ..Self::new(lab.driver, &lab.gpu.context, kernels, lab.options)?
        })
    }

    /// The simulator has the code of the built-in kernels, and of no others.
    pub(crate) fn can_launch(&self, kernel: &Entry) -> bool {
        !self.is_simulated || is_built_in(kernel.crate_name())
    }

    /// The best PTX that has this kernel.
    pub(crate) fn image(&self, kernel: &Entry) -> Result<&str> {
        let pair = |Version { major, minor }| (major, minor);
        let compute_capability = pair(self.stream.context().device().capability()?);
        let gpu = ptx::Gpu { compute_capability, driver: pair(self.driver.version()?) };
        match self.kernels.best(kernel, gpu) {
            Ok(image) => {
                Ok(self.replacement.as_ref().map_or(image.text, |it| it.text(kernel, image)))
            }
            Err(missing @ Unsupported::Missing { .. }) => {
                Err(missing).context("`kernels` must be the IMAGES of the kernel's own crate")
            }
            Err(unsupported) => Err(Skip(unsupported.to_string()).into()),
        }
    }

    pub(crate) fn function<A>(&self, text: &str, kernel: &str) -> Result<Function<A>> {
        Ok(match self.preloaded {
            Some((preloaded, module)) if preloaded == text => module.function_named(kernel),
            _ => self.module(text)?.function_named(kernel),
        }?)
    }

    pub(crate) fn module(&self, text: &str) -> Result<Rc<Module>> {
        let (mut modules, key) = (self.modules.borrow_mut(), text.as_ptr().addr());
        if let Some(module) = modules.get(&key) {
            return Ok(module.clone());
        }
        let module = Module::from_ptx(self.stream.context(), text);
        let module = Rc::new(module.context("the driver refuses its PTX")?);
        Ok(modules.entry(key).or_insert(module).clone())
    }

    /// Lets a kernel have the shared memory of its launch, and says what it then takes.
    pub(crate) fn prepare<A>(&self, function: &Function<A>, launch: Launch) -> Result<Resources> {
        let attributes = function.attributes()?;
        let threads = launch.block.iter().map(|&it| f64::from(it)).product::<f64>();
        let blocks = f64::from(function.blocks_per_multiprocessor(launch)?);
        let most = self.stream.context().device().attribute(Attribute::ThreadsPerMultiprocessor)?;
        Ok(Resources {
            registers: attributes.registers,
            local_bytes: attributes.local_bytes,
            occupancy: 100.0 * blocks * (threads / 32.0).ceil() * 32.0 / f64::from(most),
        })
    }

    pub(crate) fn cublas(&self) -> Result<&Handle> {
        if let Some(handle) = self.cublas.get() {
            return Ok(handle);
        }
        if let Some(obstacle) = &self.cublas_obstacle {
            bail!(Skip(obstacle.clone()));
        }
        let library = Cublas::load(self.driver, self.options.cublas.as_deref());
        let handle = library.map_err(|why| Skip(why.to_string()))?.handle(self.stream.context())?;
        handle.set_stream(&self.stream)?;
        let handle = handle
            .with_workspace(CUBLAS_WORKSPACE.min(self.stream.context().free_memory()? / 16))?;
        Ok(self.cublas.get_or_init(|| handle))
    }
}
