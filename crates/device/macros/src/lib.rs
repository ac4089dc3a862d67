//! The `#[kernel]` attribute, which `cuprobe-device` exports.

mod generic;
mod options;
mod plain;
mod safe;

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Error, FnArg, ItemFn, ReturnType, Type};

use options::{BASELINE, Options};

/// The longest tuple that implements `Arguments`.
const MOST_PARAMETERS: usize = 24;

/// Makes a function a kernel: a safe `fn` of the types in `cuprobe_device::safe`, or an `unsafe fn` of
/// raw pointers and numbers.
///
/// On the GPU it becomes a PTX entry of the same name. On the host it becomes a static `SafeKernel`
/// or `Kernel`, which types its launches and lets the CPU executor run the body.
///
/// | option | means |
/// |---|---|
/// | `targets = ["sm_80", "sm_90a"]` | compile it for each of these architectures, in place of sm_70 |
/// | `max_threads = 256` | no block has more threads, so each may take that share of the registers |
/// | `min_blocks = 2` | use few enough registers for this many blocks on a multiprocessor |
/// | `cluster = 2` | run this many neighbouring blocks along x as a cluster |
/// | `instances = [sum_f32<f32>, sum_f16<f16>]` | make these kernels of a generic function |
///
/// `max_threads` and `min_blocks` are CUDA's `__launch_bounds__`. They and `cluster` take any constant
/// expression, which may use the function's const parameters.
#[proc_macro_attribute]
pub fn kernel(
    options: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    let expanded = expand(options.into(), item.into(), Compiler::Rustc);
    expanded.unwrap_or_else(Error::into_compile_error).into()
}

/// Lets a kernel take a `#[repr(C)]` struct of plain fields, with no padding.
#[proc_macro_derive(Plain)]
pub fn plain(item: proc_macro::TokenStream) -> proc_macro::TokenStream {
    plain::derive(item.into()).unwrap_or_else(Error::into_compile_error).into()
}

/// As [`kernel`](macro@kernel), through `cuda_std`'s attribute. It makes nothing for the host.
#[proc_macro_attribute]
pub fn kernel_for_rust_cuda(
    options: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    let expanded = expand(options.into(), item.into(), Compiler::RustCuda);
    expanded.unwrap_or_else(Error::into_compile_error).into()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Compiler {
    Rustc,
    RustCuda,
}

fn expand(given: TokenStream, item: TokenStream, compiler: Compiler) -> syn::Result<TokenStream> {
    let options = Options::parse(given.clone())?;
    let function: ItemFn = syn::parse2(item)?;
    if !options.instances.is_empty() {
        return generic::instances(&options, &function);
    }
    if !function.sig.generics.params.is_empty() {
        let why = "a generic kernel needs its instances: #[kernel(instances = [name_f32<f32>])]";
        return Err(Error::new_spanned(&function.sig, why));
    }
    if function.sig.unsafety.is_none() {
        return safe::expand(&given, &function, compiler == Compiler::Rustc);
    }
    let types = parameter_types(&function)?;
    if let Some(reference) = types.iter().find(|it| matches!(it, Type::Reference(_))) {
        let why = "an `unsafe fn` kernel takes raw pointers and numbers; a safe `fn` takes slices";
        return Err(Error::new_spanned(reference, why));
    }
    let (names, cluster) = (generic::parameter_names(&function), options.cluster());
    let ItemFn { attrs, vis, sig, block } = &function;
    let (name, inputs) = (&sig.ident, &sig.inputs);
    let positions = 0..types.len();
    let (in_baseline, max_threads) = (options.has_target(BASELINE), options.max_threads());
    let comments = options.comments(name);

    // `cuprobe-build` compiles the crate once for each target. For a target that is not the
    // kernel's, it is a function that nothing calls, which is type-checked and gives no code.
    let target = std::env::var("CUPROBE_KERNEL_TARGET").unwrap_or_else(|_| BASELINE.to_owned());
    let head = match compiler {
        _ if !options.has_target(&target) => {
            quote!(#[allow(dead_code)] #[inline(always)] #vis unsafe)
        }
        Compiler::Rustc => quote!(#[unsafe(no_mangle)] #vis unsafe extern "ptx-kernel"),
        Compiler::RustCuda => quote!(#[::cuprobe_device::cuda_std_kernel] #vis unsafe),
    };
    if compiler == Compiler::RustCuda {
        return Ok(quote!(#comments #(#attrs)* #head fn #name(#inputs) #block));
    }

    Ok(quote! {
        #comments

        #[cfg(target_arch = "nvptx64")]
        #(#attrs)*
        #head fn #name(#inputs) #block

        #[cfg(not(target_arch = "nvptx64"))]
        #(#attrs)*
        #[allow(non_upper_case_globals, clippy::type_complexity)]
        #vis static #name: ::cuprobe_device::host::Kernel<(#(#types,)*)> = {
            #[allow(clippy::too_many_arguments)]
            unsafe fn __body(#inputs) #block

            unsafe fn __thread(__arguments: &[u64]) {
                // SAFETY: whoever starts the grid vouches for the arguments.
                unsafe { __body(#(::cuprobe_device::host::Argument::read(__arguments, #positions)),*) }
            }

            ::cuprobe_device::host::Kernel::new(stringify!(#name), __thread)
                .declared(module_path!(), &[#(stringify!(#names)),*], #in_baseline, #max_threads, #cluster)
        };

        #[cfg(not(target_arch = "nvptx64"))]
        ::cuprobe_device::host::register! { ::cuprobe_device::host::Registration(#name.entry()) }
    })
}

/// The parameters' types, once the signature is known to be one that both compilers accept.
fn parameter_types(function: &ItemFn) -> syn::Result<Vec<&Type>> {
    let signature = &function.sig;
    let refuse = |why: &str| Err(Error::new_spanned(signature, why));
    if !matches!(signature.output, ReturnType::Default) {
        return refuse("a kernel cannot return a value: write it to an output");
    }
    if signature.inputs.len() > MOST_PARAMETERS {
        return refuse(&format!("a kernel takes at most {MOST_PARAMETERS} parameters"));
    }
    signature
        .inputs
        .iter()
        .map(|input| match input {
            FnArg::Typed(typed) => Ok(&*typed.ty),
            FnArg::Receiver(_) => Err(Error::new_spanned(input, "a kernel cannot be a method")),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_that_cannot_be_launched_is_refused_with_the_reason() {
        for (signature, reason) in [
            ("fn k(a: *mut f32)", "must be an `unsafe fn`"),
            ("fn k(a: &mut [f32])", "an output is `Elements<T>`"),
            (&format!("fn k({})", "_: Reducer,".repeat(8)), "at most 7"),
            ("unsafe fn k() -> u32", "cannot return"),
            ("unsafe fn k<T>(a: *mut T)", "needs its instances"),
            ("unsafe fn k(a: &[f32])", "raw pointers and numbers"),
            (&format!("unsafe fn k({})", "_: u32,".repeat(25)), "at most 24"),
        ] {
            let item = format!("{signature} {{}}").parse().unwrap();
            let error = expand(TokenStream::new(), item, Compiler::Rustc).unwrap_err().to_string();
            assert!(error.contains(reason), "{signature}: {error}");
        }
    }

    #[test]
    fn options_that_mean_nothing_are_refused_with_the_reason() {
        for (options, reason) in [
            ("threads = 1", "takes targets, max_threads"),
            ("cluster = 2", "needs the target sm_90"),
            ("instances = [k_f32<f32>]", "write an instance as name<>"),
            ("min_blocks = 2", "needs max_threads"),
            ("targets = \"sm_80\"", "expected square brackets"),
        ] {
            let item = "unsafe fn k() {}".parse().unwrap();
            let error =
                expand(options.parse().unwrap(), item, Compiler::Rustc).unwrap_err().to_string();
            assert!(error.contains(reason), "{options}: {error}");
        }
    }

    #[test]
    fn rust_cuda_gets_the_options_of_every_kernel_and_the_entries_of_one_target() {
        for (target, is_entry) in [("sm_70", true), ("sm_80", false)] {
            let options = format!("targets = [{target:?}], max_threads = 64").parse().unwrap();
            let item = "unsafe fn k() {}".parse().unwrap();
            let code = expand(options, item, Compiler::RustCuda).unwrap().to_string();
            assert!(code.contains(&format!("targets k {target}")), "{code}");
            assert!(code.contains("bounds k .maxntid"), "{code}");
            assert_eq!(code.contains("cuda_std_kernel"), is_entry, "{code}");
        }
    }
}
