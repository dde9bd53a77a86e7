//! Computes factors: `cargo run --release --example factors -- --simulate 500x20 --set alpha101`.

mod common;

use std::{
    fmt, io,
    path::{Path, PathBuf},
    process::ExitCode,
    time::{Duration, Instant},
};

use quantkiln::{
    Device, Progress,
    data::{self, CsvWriter, Interval, LoadOptions, Panel, Simulator},
    factors::{Analysis, Analyzer, Dtype, Engine, FactorSet, Factors, Stream},
};

/// Computes formulas and factor sets on bars, and scores them against later returns.
#[derive(clap::Parser)]
#[command(name = "factors")]
#[command(group = clap::ArgGroup::new("source").args(["data", "simulate"]).required(true))]
#[command(group = clap::ArgGroup::new("what").args(["expr", "set", "file"]).required(true).multiple(true))]
struct Flags {
    /// A file or a folder of files; formulas know the columns by their lower-case names
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// How to read the data, as in date-order=dmy or groups=sectors.csv (repeats)
    #[arg(long, value_name = "KEY=VALUE", requires = "data")]
    read: Vec<String>,
    /// Use a synthetic market of this size
    #[arg(long, value_name = "ROWSxASSETS", value_parser = common::rows_by_assets)]
    simulate: Option<(usize, usize)>,
    /// Resample the bars first, as in 15m, 1h or 1d
    #[arg(long, value_name = "INTERVAL")]
    resample: Option<Interval>,
    /// Adjust prices and volume for splits and dividends, from the adjusted close, as --analyze does
    #[arg(long)]
    adjust: bool,
    /// A factor, as in 'momentum=close / delay(close, 20) - 1' (repeats)
    #[arg(long, value_name = "NAME=FORMULA")]
    expr: Vec<String>,
    /// alpha101, alpha158 or seller_exhaustion (repeats)
    #[arg(long, value_name = "NAME")]
    set: Vec<String>,
    /// A text file with a NAME=FORMULA on each line
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Change a setting of a set, as in z_window=500 (repeats); a duration such as 1d counts all 24 hours
    #[arg(long, value_name = "NAME=FORMULA")]
    define: Vec<String>,
    /// Keep only these factors
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    only: Vec<String>,
    /// Keep only the assets where this is true, row by row
    #[arg(long, value_name = "FORMULA", allow_hyphen_values = true)]
    universe: Option<String>,
    /// Count windows over the bars in which their inputs are present
    #[arg(long)]
    own_rows: bool,
    /// Count windows over the panel's rows, as Qlib does, and not over each asset's own bars
    #[arg(long, conflicts_with = "own_rows")]
    panel_rows: bool,
    /// f32 or f64 [default: f32 on a GPU that --backend names, else f64]; auto takes a GPU only for f32
    #[arg(long)]
    dtype: Option<Dtype>,
    /// Compute one bar at a time, as a live system would
    #[arg(long, conflicts_with_all = ["explain", "threads", "memory_gb"])]
    streaming: bool,
    /// Threads on the CPU [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Use one CUDA stream, which takes less memory
    #[arg(long)]
    one_stream: bool,
    /// Print the plan on standard error first
    #[arg(long)]
    explain: bool,
    /// Write the values as CSV, or as Parquet by that ending; - is standard output
    #[arg(long, value_name = "FILE|-")]
    out: Option<PathBuf>,
    /// Score the factors against later returns, and write the plots here
    #[arg(long, value_name = "REPORT.html")]
    analyze: Option<PathBuf>,
    /// Bars over which the analysis takes returns
    #[arg(
        long,
        value_name = "A,B",
        value_delimiter = ',',
        default_value = "1,5,10",
        requires = "analyze"
    )]
    horizons: Vec<usize>,
    /// Buckets in the analysis
    #[arg(long, value_name = "N", default_value_t = 5, requires = "analyze")]
    quantiles: usize,
    /// Bars between a value and the start of its return
    #[arg(long, value_name = "N", default_value_t = 1, requires = "analyze")]
    lag: usize,
    #[command(flatten)]
    common: common::CommonFlags,
}

fn main() -> ExitCode {
    common::main(run)
}

fn run(flags: Flags, progress: &Progress) -> common::Result {
    let to_stdout = flags.out.as_deref() == Some(Path::new("-"));
    if to_stdout && flags.common.json {
        return Err("--json and --out - both need standard output; give --out a file".into());
    }
    let engine = engine(&flags)?;
    let panel = bars(&flags, progress)?;
    let set = set(&flags, &panel)?;
    set.notes().iter().for_each(|note| progress.warn(note));
    if flags.explain {
        progress.note(&engine.explain(&set, &panel)?);
    }

    let start = Instant::now();
    let factors = match flags.streaming {
        true => Stream::new(&set, &panel, flags.dtype.unwrap_or(Dtype::F64))?.run(&panel)?,
        false => engine.run(&set, &panel)?,
    };
    let mut summary = Summary::new(&set, &factors, start.elapsed());
    if set.warm_up() >= panel.rows() {
        let (needed, rows) = (set.warm_up() + 1, panel.rows());
        progress.warn(&format!("the longest windows need {needed} rows, and the data has {rows}"));
    }
    factors.gap_warning().inspect(|warning| progress.warn(warning));

    if let Some(path) = &flags.analyze {
        let analyzer =
            Analyzer::new().with_horizons(flags.horizons).with_quantiles(flags.quantiles);
        let analysis = analyzer.with_lag(flags.lag).run(&factors)?;
        analysis.report().save(path)?;
        progress.note(&format!("Wrote {}", path.display()));
        summary.analysis = Some(analysis);
    }
    if let Some(path) = &flags.out {
        write(&factors, path)?;
    }
    if to_stdout {
        progress.note(factors.placement());
        return Ok(());
    }
    flags.common.print(&summary)
}

fn engine(flags: &Flags) -> common::Result<Engine> {
    let backend = flags.common.backend;
    let is_gpu = !matches!(backend, Device::Auto | Device::Cpu);
    if is_gpu && flags.streaming {
        return Err(format!("--streaming runs on the CPU, not on {backend}").into());
    }
    let mut engine = flags.common.engine()?.with_streams(!flags.one_stream);
    if let Some(dtype) = flags.dtype {
        engine = engine.with_dtype(dtype);
    }
    if let Some(threads) = flags.threads {
        engine = engine.with_threads(threads.into())?;
    }
    Ok(engine)
}

fn bars(flags: &Flags, progress: &Progress) -> common::Result<Panel> {
    let mut panel = match (&flags.data, flags.simulate.unwrap_or_default()) {
        (Some(path), _) => {
            let mut settings = flags.read.iter();
            let options = settings.try_fold(LoadOptions::default(), |o, s| o.with_setting(s))?;
            let loaded = options.load(path)?;
            progress.note(&loaded.account().to_string());
            loaded.into_panel()
        }
        (None, (rows, assets)) => {
            Simulator::new(rows, assets).with_seed(flags.common.seed).generate()?
        }
    };
    if panel.is_synthetic() {
        progress.note("The data is synthetic.");
    }
    if flags.adjust {
        panel.require("adj_close")?;
    }
    if panel.column("adj_close").is_some() && (flags.adjust || flags.analyze.is_some()) {
        panel = panel.adjusted()?;
        progress.note("Prices are adjusted for splits and dividends, from the adjusted close.");
    }
    Ok(match flags.resample {
        Some(interval) => panel.resample(interval)?,
        None => panel,
    })
}

fn set(flags: &Flags, panel: &Panel) -> common::Result<FactorSet> {
    let mut set = FactorSet::new();
    if let Some(interval) = flags.resample.or_else(|| panel.interval()) {
        set = set.with_interval(Duration::from_nanos(interval.nanos().unsigned_abs()))?;
    }
    set = flags.set.iter().try_fold(set, |set, name| set.with_named(name))?;
    if let Some(path) = &flags.file {
        set = set.with_file(path)?;
    }
    // A formula on the command line may run over several lines.
    set = flags.expr.iter().try_fold(set, |set, line| set.with_text(&line.replace('\n', " ")))?;
    for setting in &flags.define {
        let (name, formula) = setting.split_once('=').ok_or("--define takes NAME=FORMULA")?;
        set = set.with_setting(name.trim(), formula)?;
    }
    if !flags.only.is_empty() {
        set = set.only(flags.only.iter().map(|name| name.trim()))?;
    }
    if let Some(condition) = &flags.universe {
        set = set.with_universe(condition)?;
    }
    if flags.own_rows {
        set = set.with_own_rows()?;
    }
    if flags.panel_rows {
        set = set.with_panel_rows()?;
    }
    if set.is_empty() {
        return Err("there are no factors to compute; give each as NAME=FORMULA".into());
    }
    Ok(set.with_stand_ins(panel)?)
}

fn write(factors: &Factors, path: &Path) -> common::Result {
    let csv = CsvWriter::default().with_f32_precision(factors.dtype() == Dtype::F32);
    let written = match path.extension() {
        #[cfg(feature = "parquet")]
        Some(ending) if ending == "parquet" => data::save_parquet(&factors.to_panel(), path),
        #[cfg(not(feature = "parquet"))]
        Some(ending) if ending == "parquet" => {
            return Err("Parquet needs `--features parquet`".into());
        }
        _ if path == Path::new("-") => csv.write(&factors.to_panel(), io::stdout().lock()),
        _ => csv.save(&factors.to_panel(), path),
    };
    match written {
        Err(data::Error::Write(cause)) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

#[derive(serde::Serialize)]
struct Summary {
    backend: &'static str,
    placement: String,
    dtype: Dtype,
    rows: usize,
    assets: usize,
    synthetic: bool,
    factors: usize,
    warm_up: usize,
    compute_seconds: f64,
    stand_ins: Vec<String>,
    columns: Vec<Column>,
    #[serde(skip_serializing_if = "Option::is_none")]
    analysis: Option<Analysis>,
}

#[derive(serde::Serialize)]
struct Column {
    name: String,
    /// The number of values that are not missing.
    present: usize,
    mean: f64,
}

impl Summary {
    fn new(set: &FactorSet, factors: &Factors, taken: Duration) -> Self {
        let column = |name: &str| {
            let values = factors.values(name).unwrap_or_default();
            let (sum, present) = values
                .iter()
                .filter(|value| !value.is_nan())
                .fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
            Column { name: name.to_owned(), present, mean: sum / present as f64 }
        };
        Self {
            backend: factors.device().backend(),
            placement: factors.placement().to_owned(),
            dtype: factors.dtype(),
            rows: factors.panel().rows(),
            assets: factors.panel().assets(),
            synthetic: factors.panel().is_synthetic(),
            factors: set.len(),
            warm_up: set.warm_up(),
            compute_seconds: taken.as_secs_f64(),
            stand_ins: set.notes().to_vec(),
            columns: factors.names().map(column).collect(),
            analysis: None,
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.columns.iter().map(|column| column.name.len()).fold(6, usize::max);
        let scores = if self.analysis.is_some() { "       IC      t" } else { "" };
        writeln!(f, "{:width$}   present         mean{scores}", "factor")?;
        for Column { name, present, mean } in &self.columns {
            let is_plain = *mean == 0.0 || (1e-3..1e6).contains(&mean.abs());
            let mean = if is_plain { format!("{mean:.4}") } else { format!("{mean:.4e}") };
            write!(f, "{name:width$} {present:9} {mean:>12}")?;
            if let Some(scores) = self.analysis.as_ref().and_then(|analysis| analysis.factor(name))
            {
                write!(f, " {:8.4} {:6.1}", scores.horizons[0].ic, scores.horizons[0].ic_t)?;
            }
            writeln!(f)?;
        }
        let Self { rows, assets, compute_seconds, placement, .. } = self;
        write!(f, "{rows} x {assets} in {:.1} ms. {placement}", compute_seconds * 1e3)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    /// The CSV that these flags give for a small file.
    fn output(words: &[&str]) -> common::Result<String> {
        let folder = tempfile::tempdir()?;
        let (data, out) = (folder.path().join("A.csv"), folder.path().join("out.csv"));
        std::fs::write(&data, "date,X,y\n2024-01-02,0.1,1\n2024-01-03,0.2,0\n2024-01-04,,4\n")?;
        let paths = ["factors", "--data", data.to_str().unwrap(), "--out", out.to_str().unwrap()];
        run(Flags::try_parse_from(paths.iter().chain(words))?, &Progress::default())?;
        Ok(std::fs::read_to_string(out)?)
    }

    #[test]
    fn values_are_written_in_time_order_and_read_back_exactly() {
        let want = "time,symbol,Sum,up\n2024-01-02,A,,0\n2024-01-03,A,0.30000000000000004,1\n2024-01-04,A,,\n";
        let words = ["--expr", "Sum=ts_sum(x, 2d)", "--expr", "up=x > y", "--streaming"];
        assert_eq!(output(&words[..4]).unwrap(), want);
        assert_eq!(output(&words).unwrap(), want);
        let single = output(&["--expr", "a=x", "--expr", "b=y", "--only", "a", "--dtype", "f32"]);
        assert!(single.unwrap().starts_with("time,symbol,a\n2024-01-02,A,0.1\n"));
    }

    #[test]
    fn bad_flags_name_their_cause() {
        for (words, cause) in [
            (&["--expr", "x + 1"][..], "NAME=FORMULA"),
            (&["--set", "alpha100"], "did you mean `alpha101`"),
            (&["--set", "seller_exhaustion"], "column `close`"),
            (&["--expr", "a=x", "--only", "b"], "no factor `b`"),
            (&["--expr", "a=x", "--streaming", "--backend", "wgpu"], "runs on the CPU"),
        ] {
            let message = output(words).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
