//! The attributes that turn a `fn(&Rig) -> Outcome` into tests, as in `#[apply(everywhere!)]`.
//!
//! Each makes a module of the function's name, with one test for each device and `Setup`.

/// On the simulation and on CUDA, with each fit, and with remapping.
macro_rules! everywhere {
    ($($function:tt)*) => {
        variants! {
            [simulation: Slab, simulation_pow2: PowerOfTwo, simulation_remap: Remap]
            [cuda: Slab, cuda_pow2: PowerOfTwo, cuda_remap: Remap]
            $($function)*
        }
    };
}

/// The same, for what holds only with the default fit, or involves none.
macro_rules! default_fit {
    ($($function:tt)*) => {
        variants! {
            [simulation: Slab, simulation_remap: Remap] [cuda: Slab, cuda_remap: Remap]
            $($function)*
        }
    };
}

/// For what holds only without remapping, such as a refusal of scattered memory.
macro_rules! slabs_only {
    ($($function:tt)*) => {
        variants! {
            [simulation: Slab, simulation_pow2: PowerOfTwo] [cuda: Slab, cuda_pow2: PowerOfTwo]
            $($function)*
        }
    };
}

/// The same, with the default fit alone.
macro_rules! tight_slabs_only {
    ($($function:tt)*) => { variants! { [simulation: Slab] [cuda: Slab] $($function)* } };
}

macro_rules! remap_only {
    ($($function:tt)*) => {
        variants! { [simulation_remap: Remap] [cuda_remap: Remap] $($function)* }
    };
}

macro_rules! simulated_remap_only {
    ($($function:tt)*) => { variants! { [simulation_remap: Remap] [] $($function)* } };
}

/// For what needs injected failures, or a view from inside the driver.
macro_rules! simulation_only {
    ($($function:tt)*) => {
        variants! {
            [simulation: Slab, simulation_pow2: PowerOfTwo, simulation_remap: Remap] []
            $($function)*
        }
    };
}

macro_rules! gpu_only {
    ($($function:tt)*) => { variants! { [] [cuda: Slab, cuda_remap: Remap] $($function)* } };
}

macro_rules! variants {
    (
        [$($simulated:ident: $simulated_setup:ident),*] [$($real:ident: $real_setup:ident),*]
        $(#[$attribute:meta])* fn $name:ident $($rest:tt)*
    ) => {
        $(#[$attribute])* fn $name $($rest)*

        mod $name {
            $(
                #[test]
                fn $simulated() {
                    let path = concat!(module_path!(), "::", stringify!($simulated));
                    $crate::rig::Rig::simulated(path, $crate::rig::Setup::$simulated_setup)
                        .run(super::$name)
                }
            )*
            $(
                #[test]
                #[ignore = "needs a GPU"]
                fn $real() {
                    let path = concat!(module_path!(), "::", stringify!($real));
                    $crate::rig::Rig::on_gpu(path, $crate::rig::Setup::$real_setup).run(super::$name)
                }
            )*
        }
    };
}

/// Asserts that a result is an error of this pattern, and gives its message.
macro_rules! assert_fails {
    ($result:expr, $error:pat $(if $guard:expr)?) => {
        match $result {
            Err(error) => {
                assert!(matches!(&error, $error $(if $guard)?), "the wrong error: {error:?}");
                error.to_string()
            }
            Ok(_) => panic!("`{}` succeeded", stringify!($result)),
        }
    };
}
