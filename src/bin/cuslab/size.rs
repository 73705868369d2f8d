//! `cuslab size`: reads a log once, and then searches for the slab that each fit needs.

use std::fmt;
use std::ops::ControlFlow;

use anyhow::Result;
use cuslab::trace::{Event, EventKind};
use cuslab::{Error, Fit, Size};
use serde::Serialize;

use crate::arguments::SizeArguments;
use crate::input::{Input, Summary};
use crate::output::Output;
use crate::player::{MAX_SLAB_BYTES, Player, Step};
use crate::plot::{Caption, Plot, Refusal};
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
    fit: String,
    #[serde(flatten)]
    need: Option<Need>,
    other_fit: OtherFit,
}

#[derive(Serialize)]
struct OtherFit {
    fit: String,
    smallest_bytes: Option<u64>,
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
    let picture = Output::create(arguments.plot.as_deref(), &input, None)?;
    let other_fit = if fit == Fit::Tight { Fit::PowerOfTwo } else { Fit::Tight };
    let mut granted = [fit, other_fit].map(|fit| Granted { fit, now: 0, peak: 0 });
    let mut steps = Spool::new();
    let summary = input.read(|event| {
        granted.iter_mut().for_each(|granted| granted.count(event));
        steps.push(Step::of(event).0)
    })?;

    let progress = Progress::open_ended();
    let [chosen, other] = granted.map(|Granted { fit, peak, .. }| {
        let floor = peak.try_into().unwrap_or(u64::MAX);
        Search { steps: &steps, streams: summary.streams, fit, floor, progress: &progress }
    });
    let need = chosen.need()?;
    let other_fit = OtherFit { fit: other_fit.to_string(), smallest_bytes: other.smallest()? };
    drop(progress);
    let report = Report { fits: need.is_some(), summary, fit: fit.to_string(), need, other_fit };
    if let Some(picture) = picture {
        draw(&report, &steps, fit, &picture)?;
        picture.commit()?;
    }
    Ok(report)
}

/// Draws one more replay, in the recommended slab or else the longest.
fn draw(report: &Report, steps: &Spool<[u64; 2]>, fit: Fit, picture: &Output) -> Result<()> {
    let (name, size) = match report.need {
        Some(need) => ("Recommended", need.recommended_bytes),
        None => ("Longest", MAX_SLAB_BYTES),
    };
    let mut player = Player::simulated(Size::bytes(size as usize), fit)?;
    let (mut plot, mut refusal, progress) = (Plot::new(), None, Progress::open_ended());
    let _ = steps.scan(|steps| {
        progress.say("replaying for the plot".into());
        for step in steps.iter().copied().map(Step) {
            match player.play_and_locate(step) {
                Err(Error::OutOfMemory(error)) => {
                    let (bytes, reason) = (error.requested_bytes as u64, error.shortage);
                    let description = format!("Failure ({reason}): {} requested", Rounded(bytes));
                    refusal = Some(Refusal { bytes, description });
                    return Ok(ControlFlow::Break(()));
                }
                block => plot.note(block?, step.is_free())?,
            }
        }
        Ok(ControlFlow::Continue(()))
    })?;
    drop(progress);
    let description =
        format!("{name} slab of {}, {fit} fit. {}", Rounded(size), report.summary.sentence());
    let caption = Caption { log: &report.summary.log, description, refusal };
    plot.draw(player.into_slab()?, &caption, picture)
}

impl Report {
    fn over_peak(&self, bytes: u64) -> String {
        match self.summary.peak_live_bytes {
            0 => Bytes(bytes).to_string(),
            peak => format!("{}, {:.3} times the peak", Bytes(bytes), bytes as f64 / peak as f64),
        }
    }

    fn write_need(&self, f: &mut fmt::Formatter<'_>, need: &Need) -> fmt::Result {
        let fit = &self.fit;
        row(f, "smallest slab", self.over_peak(need.smallest_bytes))?;
        row(f, "recommended", self.over_peak(need.recommended_bytes))?;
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
        row(f, "fit", &self.fit)?;
        match &self.need {
            Some(need) => self.write_need(f, need)?,
            None => writeln!(f, "It does not fit in the longest slab, {}.", Bytes(MAX_SLAB_BYTES))?,
        }
        let OtherFit { fit, smallest_bytes } = &self.other_fit;
        match *smallest_bytes {
            Some(bytes) => {
                writeln!(f, "The {fit} fit would need at least {}.", self.over_peak(bytes))
            }
            None => writeln!(f, "With the {fit} fit, no slab is large enough."),
        }
    }
}
