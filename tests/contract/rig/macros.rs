//! The attributes that turn a `fn(&Rig) -> Outcome` into tests, as in `#[apply(everywhere!)]`.
//!
//! Each makes a module of the function's name, with one test for each device and fit.

/// On the simulation and on CUDA, with each fit.
macro_rules! everywhere {
    ($($function:tt)*) => {
        variants! {
            [simulation: Tight, simulation_pow2: PowerOfTwo] [cuda: Tight, cuda_pow2: PowerOfTwo]
            $($function)*
        }
    };
}

/// On the simulation and on CUDA, for what holds only with the default fit, or involves none.
macro_rules! default_fit {
    ($($function:tt)*) => { variants! { [simulation: Tight] [cuda: Tight] $($function)* } };
}

/// For what needs injected failures, or a view from inside the driver.
macro_rules! simulation_only {
    ($($function:tt)*) => {
        variants! { [simulation: Tight, simulation_pow2: PowerOfTwo] [] $($function)* }
    };
}

macro_rules! gpu_only {
    ($($function:tt)*) => { variants! { [] [cuda: Tight] $($function)* } };
}

macro_rules! variants {
    (
        [$($simulated:ident: $simulated_fit:ident),*] [$($real:ident: $real_fit:ident),*]
        $(#[$attribute:meta])* fn $name:ident $($rest:tt)*
    ) => {
        $(#[$attribute])* fn $name $($rest)*

        mod $name {
            $(
                #[test]
                fn $simulated() {
                    let path = concat!(module_path!(), "::", stringify!($simulated));
                    $crate::rig::Rig::simulated(path, cuslab::Fit::$simulated_fit).run(super::$name)
                }
            )*
            $(
                #[test]
                #[ignore = "needs a GPU"]
                fn $real() {
                    let path = concat!(module_path!(), "::", stringify!($real));
                    $crate::rig::Rig::on_gpu(path, cuslab::Fit::$real_fit).run(super::$name)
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
