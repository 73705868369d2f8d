//! The device that everything is measured on, its two kernels, and a description of the machine.

use std::ffi::c_void;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaFunction, CudaStream, LaunchConfig, result};
use cudarc::nvrtc::Ptx;
use cuslab::{Config, Pool, Size};

use crate::workloads::{Result, SLAB_BYTES};

/// Written as PTX so that the host needs no compiler.
const KERNELS: &str = "
.version 7.0
.target sm_70
.address_size 64

.entry occupy(.param .u64 block, .param .u64 nanoseconds) {
    .reg .u64 %address, %end, %now;
    .reg .pred %early;
    ld.param.u64 %address, [block];
    ld.param.u64 %end, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %end, %now;
again:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %end;
    @%early bra again;
    st.u64 [%address], %now;
    ret;
}

.entry empty(.param .u64 output, .param .u64 input, .param .u64 key) {
    ret;
}
";

pub const ONE_THREAD: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };

pub struct Gpu {
    pub context: Arc<CudaContext>,
    /// Takes a block and a time in nanoseconds. It spins for that long and writes 8 bytes.
    pub occupy: CudaFunction,
    /// Takes three blocks and does nothing.
    pub empty: CudaFunction,
}

impl Gpu {
    pub fn open() -> Result<Self> {
        // Through cuslab, because cudarc panics where there is no driver.
        let probe =
            Pool::initialize(Config::default().size(Size::bytes(1 << 20))).map_err(|error| {
                format!(
                    "it needs a GPU (without one, run `cargo bench --bench simulated`): {error}"
                )
            })?;
        let context = probe.context()?.clone();
        context.bind_to_thread()?;
        let (free, _) = context.mem_get_info()?;
        if free <= SLAB_BYTES {
            return Err(format!("it needs {SLAB_BYTES} B of GPU memory; {free} B are free").into());
        }
        let module = context.load_module(Ptx::from_src(KERNELS))?;
        let (occupy, empty) = (module.load_function("occupy")?, module.load_function("empty")?);
        Ok(Self { context, occupy, empty })
    }

    /// cuslab's default settings, but for the size that its peers get too.
    pub fn config(&self) -> Config {
        Config::default().context(self.context.clone()).size(Size::bytes(SLAB_BYTES))
    }

    /// The card, the CPU and the driver.
    pub fn describe(&self) -> Result<String> {
        let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let cpu = cpus
            .lines()
            .find_map(|line| line.strip_prefix("model name")?.split_once(':'))
            .map_or("unknown CPU", |(_, name)| name.trim());
        let driver = std::process::Command::new("nvidia-smi")
            .args(["--query-gpu=driver_version", "--format=csv,noheader"])
            .output()
            .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
            .unwrap_or_default();
        let driver = driver.lines().next().unwrap_or("unknown");
        let (card, cpus) = (self.context.name()?, std::thread::available_parallelism()?);
        Ok(format!("{card}, driver {driver}; {cpu}, {cpus} logical CPUs"))
    }
}

/// A plain `cuLaunchKernel` of one thread.
///
/// # Safety
/// These are the kernel's arguments, and memory that it touches is ready for work on `stream`.
pub unsafe fn launch_plainly<const N: usize>(
    stream: &CudaStream,
    kernel: &CudaFunction,
    mut arguments: [u64; N],
) -> Result<()> {
    let mut pointers = arguments.each_mut().map(|each| std::ptr::from_mut(each).cast::<c_void>());
    let (kernel, one) = (kernel.cu_function(), (1, 1, 1));
    // SAFETY: the caller vouches for the arguments.
    Ok(unsafe { result::launch_kernel(kernel, one, one, 0, stream.cu_stream(), &mut pointers) }?)
}
