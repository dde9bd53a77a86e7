//! What the example programs share: their common flags, progress on standard error, and exit codes.

#![allow(dead_code, reason = "each program uses a part of this")]

pub mod bars;
mod checkpointing;

use std::{
    error::Error,
    fmt::Display,
    io::{self, IsTerminal, Write},
    process::ExitCode,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

#[allow(unused_imports, reason = "each program uses a part of this")]
pub use checkpointing::CheckpointFlags;
use indicatif::{ProgressBar, ProgressStyle};
use quantkiln::{Device, Event, Progress, factors::Engine, profiles::Selection, runtime::Opened};

/// What a shell reports for a program ended by Ctrl-C.
const INTERRUPTED: u8 = 130;
const BETWEEN_PLAIN_LINES: Duration = Duration::from_secs(2);

pub type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

#[derive(clap::Args, Debug)]
pub struct CommonFlags {
    /// auto, cpu, cuda, rocm or wgpu; add a card number as in cuda:1
    #[arg(long, default_value = "auto")]
    pub backend: Device,
    /// GPU profile, such as rtx_4090 [default: GPU_PROFILE, else the card in use, else cpu]
    #[arg(long, value_name = "KEY")]
    pub profile: Option<String>,
    /// The most memory to plan for on the device [default: most of what is free]
    #[arg(long, value_name = "GB", value_parser = positive)]
    pub memory_gb: Option<f64>,
    /// Seed of everything random
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// Print one JSON object on standard output
    #[arg(long)]
    pub json: bool,
}

impl CommonFlags {
    /// Prints a result as JSON or as text, whichever was asked for.
    pub fn print(&self, result: &(impl serde::Serialize + Display)) -> Result {
        self.print_either(result, result)
    }

    pub fn print_either(&self, json: &impl serde::Serialize, text: impl Display) -> Result {
        let text = if self.json { serde_json::to_string_pretty(json)? } else { text.to_string() };
        Ok(writeln!(io::stdout(), "{text}")?)
    }

    /// Opens the backend and picks the profile, and says which and why.
    pub fn open(&self, progress: &Progress) -> Result<(Opened, Selection)> {
        let opened = quantkiln::runtime::open(self.backend)?;
        let profile = self.select(&opened, progress)?;
        Ok((opened, profile))
    }

    /// The profile of an opened device, with the memory cap.
    pub fn select(&self, opened: &Opened, progress: &Progress) -> Result<Selection> {
        let profile = opened.select_profile(self.profile.as_deref(), progress)?;
        Ok(self.memory_gb.into_iter().fold(profile, Selection::with_memory_gb))
    }

    /// A factor engine on the backend, within the profile's memory and the cap.
    pub fn engine(&self) -> Result<Engine> {
        let engine = Engine::new(self.backend)?;
        if self.profile.is_none() && self.memory_gb.is_none() {
            // It then asks for the device's own profile, and only for a job large enough to need it.
            return Ok(engine);
        }
        // With `auto` the engine decides whether to open a GPU, and carries the selection over to it.
        let device = if self.backend == Device::Auto { Device::Cpu } else { self.backend };
        let opened = quantkiln::runtime::open(device)?;
        Ok(engine.with_profile(&self.select(&opened, &Progress::default())?))
    }
}

/// Reads `.env` and the flags, runs the program, and turns an error into one message and an exit code.
pub fn main<Flags: clap::Parser>(program: impl FnOnce(Flags, &Progress) -> Result) -> ExitCode {
    if let Some(error) = dotenvy::dotenv().err().filter(|error| !error.not_found()) {
        // Not the error's own text, which quotes the line, and that may hold a secret.
        let cause = if matches!(error, dotenvy::Error::LineParse(..)) {
            "a line is not NAME=value"
        } else {
            "it cannot be read"
        };
        say(format_args!("warning: not all of .env was used: {cause}"));
    }
    let display = Mutex::new(StageDisplay::default());
    let progress = Progress::new(move |event| {
        display.lock().unwrap_or_else(PoisonError::into_inner).show(event)
    });
    let result = program(Flags::parse(), &progress);
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever read the output, such as `head`, has all that it wants.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            say(format_args!("error: {error}"));
            if progress.stop_requested() { INTERRUPTED.into() } else { ExitCode::FAILURE }
        }
    }
}

/// Makes Ctrl-C and SIGTERM ask the task to save and stop. A second signal ends the program at once.
pub fn stop_on_signal(progress: &Progress) -> Result {
    let progress = progress.clone();
    Ok(ctrlc::set_handler(move || {
        if progress.stop_requested() {
            std::process::exit(INTERRUPTED.into());
        }
        progress.request_stop();
    })?)
}

/// Parses a size such as `1260x24`.
pub fn rows_by_assets(text: &str) -> std::result::Result<(usize, usize), &'static str> {
    let parts = text.split_once(['x', 'X']);
    let size = parts.and_then(|(rows, assets)| Some((rows.parse().ok()?, assets.parse().ok()?)));
    size.ok_or("give ROWSxASSETS, such as 1260x24")
}

/// Parses a number above zero.
pub fn positive(text: &str) -> std::result::Result<f64, &'static str> {
    let number = text.trim().parse().ok().filter(|&value: &f64| value > 0.0 && value.is_finite());
    number.ok_or("give a number above zero")
}

fn figure(value: f64) -> String {
    let digits = match value.abs() {
        size if size >= 100.0 || size.fract() == 0.0 => 0,
        1.0.. => 2,
        _ => 4,
    };
    format!("{value:.digits$}")
}

/// Unlike `eprintln!`, this does not panic when standard error is closed.
fn say(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// A bar for the current stage on a terminal, and a line now and then elsewhere.
#[derive(Default)]
struct StageDisplay {
    stage: String,
    bar: Option<ProgressBar>,
    last_line: Option<Instant>,
}

impl StageDisplay {
    fn show(&mut self, event: Event<'_>) {
        match event {
            Event::Note(text) => self.line(text),
            Event::Warning(text) => self.line(&format!("warning: {text}")),
            Event::Step { stage, done, total, metrics, .. } => {
                let figures: Vec<_> = metrics
                    .iter()
                    .map(|(name, value)| format!("{name} {}", figure(*value)))
                    .collect();
                self.step(stage, done, total, figures.join(", "));
            }
            _ => {}
        }
    }

    fn line(&self, text: &str) {
        match &self.bar {
            Some(bar) => bar.suspend(|| say(text)),
            None => say(text),
        }
    }

    fn step(&mut self, stage: &str, done: u64, total: u64, figures: String) {
        if self.stage != stage {
            self.bar.take().inspect(ProgressBar::finish_and_clear);
            *self = Self { stage: stage.to_owned(), ..Self::default() };
        }
        if io::stderr().is_terminal() {
            let bar = self.bar.get_or_insert_with(|| {
                let style = ProgressStyle::with_template(
                    "{prefix:>10} {bar:24} {pos}/{len} {msg} ({eta} left)",
                );
                let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
                ProgressBar::new(total).with_style(style).with_prefix(stage.to_owned())
            });
            bar.set_message(figures);
            bar.set_position(done);
            if done >= total {
                self.bar.take().inspect(ProgressBar::finish_and_clear);
            }
        } else if done >= total
            || self.last_line.is_none_or(|last| last.elapsed() >= BETWEEN_PLAIN_LINES)
        {
            say(format!("{stage} {done}/{total}: {figures}").trim_end_matches([':', ' ']));
            self.last_line = Some(Instant::now());
        }
    }
}
