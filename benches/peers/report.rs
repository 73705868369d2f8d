//! The results as Markdown tables and as CSV.

use std::fmt::Write;

use crate::results::{Cell, Results, Table};
use crate::targets::{self, Bound};

pub fn markdown(machine: &str, results: &Results) -> String {
    let mut text = format!("{}.\n", escape(machine));
    text += &verdicts(results);
    for table in results.tables() {
        text += &figures(results, table);
    }
    text
}

fn verdicts(results: &Results) -> String {
    let rows: Vec<_> = targets::judge(results)
        .iter()
        .map(|verdict| {
            let (words, limit) = match verdict.bound {
                Bound::AtLeast(limit) => ("at least", limit),
                Bound::Above(limit) => ("over", limit),
                Bound::AtMost(limit) => ("at most", limit),
                Bound::Below(limit) => ("under", limit),
            };
            let limit = if limit < 1000.0 { limit.to_string() } else { number(limit) };
            line([
                escape(&verdict.workload),
                format!("{}{} {}", number(verdict.value), verdict.unit, verdict.meaning),
                format!("{words} {limit}{}", verdict.unit),
                if verdict.is_met() { "met" } else { "**missed**" }.into(),
            ])
        })
        .collect();
    if rows.is_empty() {
        return String::new();
    }
    let head = "| Workload | Measured | Target | Verdict |\n|---|---|---|---|\n";
    format!("\n### Targets\n\n{head}{}", rows.concat())
}

fn figures(results: &Results, table: Table) -> String {
    let (rows, columns) = (results.rows(table), results.columns(table));
    let compares = rows.iter().any(|row| results.lead(table, row).is_some());
    let mut head: Vec<_> = columns.iter().map(ToString::to_string).collect();
    head.extend(compares.then(|| "Speed over the fastest peer".into()));

    let mut text = format!("\n### {}\n\n| {}", table.title(), line(head.clone()));
    text += &format!("|---|{}\n", "--:|".repeat(head.len()));
    for row in rows {
        let cells = columns.iter().map(|column| results.cell(table, row, column).map(shown));
        let lead = compares.then(|| results.lead(table, row).map(|(lead, _)| number(lead) + "×"));
        let cells = cells.chain(lead).map(Option::unwrap_or_default);
        text += &line(std::iter::once(escape(row)).chain(cells));
    }

    let cells = || results.cells.iter().filter(|cell| cell.table == table);
    if cells().any(|cell| cell.samples.as_ref().is_ok_and(|samples| samples.is_partial)) {
        text += "\n† From part of the log, because a whole pass takes too long.\n";
    }
    for cell in cells() {
        if let Err(reason) = &cell.samples {
            let _ = writeln!(
                text,
                "\n{} failed on {}: {}",
                cell.column,
                escape(&cell.row),
                escape(reason)
            );
        }
    }
    text
}

fn shown(cell: &Cell) -> String {
    match &cell.samples {
        Ok(samples) => number(samples.median()) + if samples.is_partial { "†" } else { "" },
        Err(_) => "failed".into(),
    }
}

fn line(cells: impl IntoIterator<Item = String>) -> String {
    format!("| {} |\n", Vec::from_iter(cells).join(" | "))
}

fn escape(text: &str) -> String {
    text.replace('|', "\\|").replace('<', "&lt;").replace(['\n', '\r'], " ")
}

/// At least three significant digits, down to thousandths.
pub fn number(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|&&limit| value.abs() < limit).count();
    let mut text = format!("{value:.decimals$}");
    let digits = text.trim_start_matches('-').len();
    if decimals == 0 {
        let end = text.len();
        (3..digits).step_by(3).for_each(|group| text.insert(end - group, ','));
    }
    text
}

/// One line for each sample, or for each failure.
pub fn csv(results: &Results) -> String {
    let quoted = |text: &str| format!("\"{}\"", text.replace('"', "\"\""));
    let mut text = String::from("table,row,column,sample,value,note\n");
    for cell in &results.cells {
        let place = [cell.table.title(), &cell.row, cell.column].map(quoted).join(",");
        match &cell.samples {
            Ok(samples) => {
                let note = if samples.is_partial { "partial" } else { "" };
                for (sample, value) in (1..).zip(&samples.values) {
                    let _ = writeln!(text, "{place},{sample},{value:.4},{note}");
                }
            }
            Err(reason) => text += &format!("{place},,,{}\n", quoted(reason)),
        }
    }
    text
}
