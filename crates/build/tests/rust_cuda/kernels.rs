//! Kernels as a compiler would write them, since the stand-in has no `core` to compile any with.

#![feature(asm_experimental_arch, decl_macro, rustc_attrs)]
#![allow(internal_features)]

#[rustc_builtin_macro]
macro global_asm() {}

#[rustc_builtin_macro]
macro concat() {}

#[rustc_builtin_macro]
macro env() {}

global_asm!(concat!("// #[kernel] is asked for ", env!("CUPROBE_KERNEL_TARGET")));

global_asm!(
    "// cuprobe: targets sum sm_70 sm_80 sm_90a",
    "// cuprobe: bounds sum .maxntid 128",
    ".entry sum()",
    "{{ bar.sync 0; ret; }}",
);

#[cfg(target_feature = "sm_80")]
global_asm!(".entry from_ampere_on() {{ ret; }}");

#[cfg(feature = "blackwell")]
global_asm!("// cuprobe: targets newest sm_120");

#[cfg(feature = "copied")]
global_asm!(
    ".entry copied() {{ setp.eq.u32 %p, %laneid, 0; @%p bra A;",
    "barrier.sync.aligned 0; ret; A: barrier.sync.aligned 0; ret; }}",
);
