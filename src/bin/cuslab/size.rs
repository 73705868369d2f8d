//! `cuslab size`: reads a log once, and then searches for the slab that each fit needs.

use std::fmt;

use anyhow::Result;
use cuslab::Fit;
use cuslab::trace::{Event, EventKind};
use serde::Serialize;

use crate::arguments::SizeArguments;
use crate::input::{Input, Summary};
use crate::player::{MAX_SLAB_BYTES, Step};
use crate::progress::Progress;
use crate::search::{Need, Search};
use crate::spool::Spool;
use crate::text::{Bytes, Rounded, row};

#[derive(Serialize)]
pub struct Report {
    /// False only if no slab is large enough.
    pub fits: bool,
    #[serde(flatten)]
    summary: Summary,
    #[serde(flatten)]
    chosen: Answer,
    other_fit: Answer,
}

#[derive(Serialize)]
struct Answer {
    fit: String,
    #[serde(flatten)]
    need: Option<Need>,
}

/// Follows the bytes that a fit grants to the live blocks.
struct Granted {
    fit: Fit,
    now: u128,
    peak: u128,
}

impl Granted {
    fn count(&mut self, event: &Event) {
        let granted = event.bytes.try_into().ok().and_then(|bytes| self.fit.granted_bytes(bytes));
        let bytes = granted.unwrap_or(usize::MAX) as u128;
        match event.kind {
            EventKind::Allocate => self.now += bytes,
            EventKind::Free => self.now -= bytes,
        }
        self.peak = self.peak.max(self.now);
    }
}

pub fn run(arguments: &SizeArguments, fit: Fit) -> Result<Report> {
    let input = Input::open(&arguments.log)?;
    let other_fit = if fit == Fit::Tight { Fit::PowerOfTwo } else { Fit::Tight };
    let mut granted = [fit, other_fit].map(|fit| Granted { fit, now: 0, peak: 0 });
    let mut steps = Spool::new();
    let summary = input.read(|event| {
        granted.iter_mut().for_each(|granted| granted.count(event));
        steps.push(Step::of(event).0)
    })?;

    let progress = Progress::open_ended();
    let answer = |&Granted { fit, peak, .. }: &Granted| -> Result<Answer> {
        let floor = peak.try_into().unwrap_or(u64::MAX);
        let search =
            Search { steps: &steps, streams: summary.streams, fit, floor, progress: &progress };
        Ok(Answer { fit: fit.to_string(), need: search.run()? })
    };
    let (chosen, other_fit) = (answer(&granted[0])?, answer(&granted[1])?);
    Ok(Report { fits: chosen.need.is_some(), summary, chosen, other_fit })
}

impl Report {
    fn write_need(&self, f: &mut fmt::Formatter<'_>, need: &Need) -> fmt::Result {
        let over_peak = |bytes: u64| match self.summary.peak_live_bytes {
            0 => Bytes(bytes).to_string(),
            peak => format!("{}, {:.3} times the peak", Bytes(bytes), bytes as f64 / peak as f64),
        };
        let fit = &self.chosen.fit;
        row(f, "smallest slab", over_peak(need.smallest_bytes))?;
        row(f, "recommended", over_peak(need.recommended_bytes))?;
        let Some(checked) = need.checked_up_to_bytes else {
            return writeln!(
                f,
                "That is a guarantee: with one stream and the {fit} fit, every slab at least that \
                 large fits."
            );
        };
        let cause = match self.summary.streams {
            ..=1 => format!("the {fit} fit"),
            _ => "several streams".into(),
        };
        writeln!(f, "That is an estimate: with {cause}, a larger slab can still fail.")?;
        writeln!(f, "Every size tried from there to {} fits, in steps of 0.5%.", Rounded(checked))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.summary.fmt(f)?;
        row(f, "fit", &self.chosen.fit)?;
        match &self.chosen.need {
            Some(need) => self.write_need(f, need)?,
            None => writeln!(f, "It does not fit in the longest slab, {}.", Bytes(MAX_SLAB_BYTES))?,
        }
        let Answer { fit, need } = &self.other_fit;
        match need {
            Some(need) => writeln!(
                f,
                "The {fit} fit would need at least {}, with {} recommended.",
                Rounded(need.smallest_bytes),
                Rounded(need.recommended_bytes)
            ),
            None => writeln!(f, "With the {fit} fit, no slab is large enough."),
        }
    }
}
