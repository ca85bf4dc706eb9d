//! Times hartwell beside another emulator that takes QEMU's flags. `scripts/bench` sets it up and runs it.

mod chart;
mod guest;
mod lab;
mod suites;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use self::lab::Lab;
use self::suites::{SUITES, Sample, Suite};

#[derive(Parser)]
#[command(name = "scripts/bench", args_override_self = true)]
struct Arguments {
    /// Default: all
    #[arg(value_parser = PossibleValuesParser::new(SUITES.iter().map(|&(name, _)| name)))]
    suites: Vec<String>,
    /// A folder from `hartwell image debian`, with the packages that the workloads use
    #[arg(long)]
    image: PathBuf,
    /// The emulator to compare with, and any flags of its own
    #[arg(long, default_value = "qemu-system-riscv64")]
    baseline: String,
    /// More flags for hartwell
    #[arg(long, default_value = "", allow_hyphen_values = true)]
    flags: String,
    /// Each figure is the median of this many fresh boots
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Draws the ratios of the suite `programs` into this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let lab = Lab::new(&arguments.image)?;
    let own =
        |words: &str| words.replacen("hartwell", env!("CARGO_BIN_EXE_hartwell"), words.starts_with("hartwell").into());
    let emulators = [own(&arguments.baseline), own(&format!("hartwell {}", arguments.flags))];
    let chosen = |name: &str| arguments.suites.is_empty() || arguments.suites.iter().any(|suite| suite == name);
    for &(name, suite) in SUITES.iter().filter(|(name, _)| chosen(name)) {
        println!("\n| {name} | baseline | hartwell | ratio |\n| --- | ---: | ---: | ---: |");
        let ratios = compare(&lab, suite, &emulators, arguments.rounds).context(name)?;
        let mean = (ratios.iter().map(|(_, ratio)| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        println!("| geometric mean | | | {mean:.1}x |");
        if let Some(path) = arguments.chart.as_ref().filter(|_| name == "programs") {
            std::fs::write(path, chart::draw(&ratios)).with_context(|| path.display().to_string())?;
        }
    }
    Ok(())
}

/// Prints a row for each measurement, and returns the ratios.
fn compare(lab: &Lab, suite: Suite, emulators: &[String; 2], rounds: u8) -> Result<Vec<(String, f64)>> {
    // The emulators take turns, so that a change in the host's load hits both.
    let turns = emulators.iter().cycle().take(2 * usize::from(rounds));
    let runs: Vec<_> = turns.map(|emulator| suite(lab, emulator).context(emulator.clone())).collect::<Result<_>>()?;
    let row = |(index, Sample { name, unit, output, .. }): (usize, &Sample)| {
        ensure!(runs.iter().all(|run| run[index].output == *output), "{name} did not print the same each time");
        let [baseline, own] = [0, 1].map(|turn| {
            let mut values: Vec<_> = runs[turn..].iter().step_by(2).map(|run| run[index].value).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        });
        println!("| {name} | {baseline:.2} {unit} | {own:.2} {unit} | {:.1}x |", baseline / own);
        Ok((name.clone(), baseline / own))
    };
    runs[0].iter().enumerate().map(row).collect()
}
