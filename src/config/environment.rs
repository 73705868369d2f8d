//! Settings from text: `CUSLAB_*` variables, or a name and a value.

use std::str::FromStr;

use super::{Config, Size, Target};
use crate::buddy::Fit;
use crate::error::{Error, Result};

/// Sets one setting from text. The first argument is what to call it in an error.
type Setter = fn(&'static str, &str, Config) -> Result<Config>;

const SETTINGS: [(&str, &str, Setter); 11] = [
    ("device", "CUSLAB_DEVICE", set_device),
    ("size", "CUSLAB_SIZE", |name, text, config| Ok(config.size(Size::parse(name, text)?))),
    ("max_size", "CUSLAB_MAX_SIZE", |name, text, config| {
        Ok(config.max_size(Size::parse(name, text)?))
    }),
    ("pinned_size", "CUSLAB_PINNED_SIZE", |name, text, config| {
        Ok(config.pinned_size(Size::parse(name, text)?))
    }),
    ("pinned_max_size", "CUSLAB_PINNED_MAX_SIZE", |name, text, config| {
        Ok(config.pinned_max_size(Size::parse(name, text)?))
    }),
    ("fit", "CUSLAB_FIT", |name, text, config| Ok(config.fit(fit(name, text)?))),
    ("pass_through", "CUSLAB_PASS_THROUGH", |name, text, config| {
        Ok(config.pass_through(switch(name, text)?))
    }),
    ("tracking", "CUSLAB_TRACKING", |name, text, config| Ok(config.tracking(switch(name, text)?))),
    ("wipe_on_free", "CUSLAB_WIPE_ON_FREE", |name, text, config| {
        Ok(config.wipe_on_free(switch(name, text)?))
    }),
    ("checking", "CUSLAB_CHECKING", |name, text, config| Ok(config.checking(switch(name, text)?))),
    ("log", "CUSLAB_LOG", set_log),
];

impl Config {
    /// The defaults, overridden by the `CUSLAB_*` variables; see [`with_env`](Self::with_env).
    pub fn from_env() -> Result<Self> {
        Self::default().with_env()
    }

    /// Overrides each setting whose variable is set and not empty. The variable is `CUSLAB_` and
    /// the setting's name in capitals, as in `CUSLAB_MAX_SIZE`. `CUSLAB_DEVICE` does not override
    /// a context or a simulation.
    pub fn with_env(self) -> Result<Self> {
        self.with_variables(|_| true)
    }

    /// Sets one setting from text, as a program would from its own options. `name` is that of one
    /// of the methods above. Switches take `1`, `true`, `yes` or `on`, and their opposites, which also
    /// turn `log` off.
    ///
    /// ```
    /// let config = cuslab::Config::default().set("size", "8GiB")?.set("fit", "pow2")?;
    /// # Ok::<(), cuslab::Error>(())
    /// ```
    pub fn set(self, name: &str, value: &str) -> Result<Self> {
        match SETTINGS.iter().find(|setting| setting.0 == name) {
            Some((name, _, set)) => set(name, value, self),
            None => {
                let known = SETTINGS.map(|setting| setting.0).join(", ");
                Err(Error::setting("setting name", name, format!("choose one of {known}")))
            }
        }
    }

    /// Applies the two variables that any pool obeys, unless the program has decided.
    pub(crate) fn with_diagnostics_from_env(self) -> Result<Self> {
        let (checking, log) = (self.checking.is_none(), self.log.is_none());
        self.with_variables(|name| (name == "checking" && checking) || (name == "log" && log))
    }

    fn with_variables(mut self, wanted: impl Fn(&str) -> bool) -> Result<Self> {
        for (name, variable, set) in SETTINGS.iter().filter(|setting| wanted(setting.0)) {
            let Some(value) = std::env::var_os(variable).filter(|value| !value.is_empty()) else {
                continue;
            };
            // A path need not be Unicode.
            self = if *name == "log" && value.to_str().is_none() {
                self.log(value)
            } else {
                set(variable, &value.to_string_lossy(), self)?
            };
        }
        Ok(self)
    }
}

fn set_device(name: &'static str, text: &str, config: Config) -> Result<Config> {
    let device = text
        .trim()
        .parse()
        .map_err(|_| Error::setting(name, text, "write a device number, such as 0"))?;
    Ok(if matches!(config.target, Target::Device(_)) { config.device(device) } else { config })
}

/// A switch's words are not taken for file names.
fn set_log(name: &'static str, text: &str, config: Config) -> Result<Config> {
    match switch(name, text) {
        Ok(true) => Err(Error::setting(name, text, "write a file's name, such as run.csv")),
        Err(_) if !text.is_empty() => Ok(config.log(text)),
        _ => Ok(config.no_log()),
    }
}

fn switch(name: &'static str, text: &str) -> Result<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err(Error::setting(name, text, "write 1 or 0")),
    }
}

fn fit(name: &'static str, text: &str) -> Result<Fit> {
    match text.trim().to_ascii_lowercase().as_str() {
        "tight" => Ok(Fit::Tight),
        "pow2" => Ok(Fit::PowerOfTwo),
        _ => Err(Error::setting(name, text, "write tight or pow2")),
    }
}

/// Parses `tight` or `pow2`.
impl FromStr for Fit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        fit("fit", text)
    }
}
