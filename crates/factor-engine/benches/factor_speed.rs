//! `cargo bench -p factor-engine -- [windows] [memory] [stream]` measures the engine against itself.
//! `scripts/bench_factors.py` runs it with `job JSON` to measure it against other libraries.
//! The data is synthetic.

use std::{error::Error, fs, hint::black_box, path::PathBuf, time::Instant};

use factor_engine::{Device, Dtype, Engine, FactorSet, Panel, Stream};
use quantkiln_data::Simulator;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const THREADS: usize = 2;

fn main() -> Result {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [command, job] = &words[..]
        && command == "job"
    {
        return serde_json::from_str::<Job>(job)?.run();
    }
    // The peak of memory is the process's, so that part comes first.
    let parts = [
        ("memory", memory as fn() -> Result),
        ("windows", windows),
        ("ragged", ragged),
        ("stream", stream),
    ];
    let is_wanted = |name: &str| words.is_empty() || words.iter().any(|word| word == name);
    parts.into_iter().filter(|(name, _)| is_wanted(name)).try_for_each(|(_, part)| part())
}

fn engine(dtype: Dtype) -> Result<Engine> {
    Ok(Engine::new(Device::Cpu)?.with_dtype(dtype).with_threads(THREADS)?)
}

/// Simulated bars, with the typical price as `vwap`.
fn market(rows: usize, assets: usize) -> Result<Panel> {
    let bars = Simulator::new(rows, assets).generate()?;
    let set = FactorSet::new().with("vwap", "typical_price()")?;
    let vwap = engine(Dtype::F64)?.run(&set, &bars)?;
    Ok(bars.with_column("vwap", vwap.values("vwap").ok_or("no vwap")?)?)
}

/// The seconds of a run, with allocating its results and freeing them.
fn seconds(engine: &Engine, set: &FactorSet, panel: &Panel) -> Result<f64> {
    let start = Instant::now();
    black_box(engine.run(set, panel)?);
    Ok(start.elapsed().as_secs_f64())
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn windows() -> Result {
    const FORMULAS: [&str; 8] = [
        "ts_mean(close, N)",
        "ts_std(close, N)",
        "ts_skew(close, N)",
        "ts_kurt(close, N)",
        "ts_corr(close, volume, N)",
        "ts_min(close, N)",
        "ts_max(close, N)",
        "ts_argmax(close, N)",
    ];
    let engine = engine(Dtype::F64)?;
    for (rows, assets) in [(20_000, 128), (500_000, 1)] {
        let panel = market(rows, assets)?;
        println!("{rows} x {assets}, f64: ms at window 20, at window 2,000, and their ratio");
        for formula in FORMULAS {
            let set = |window| FactorSet::new().with("a", &formula.replace('N', window));
            let mut cases = [(set("20")?, Vec::new()), (set("2000")?, Vec::new())];
            for _ in 0..15 {
                for (set, samples) in &mut cases {
                    samples.push(seconds(&engine, set, &panel)? * 1e3);
                }
            }
            let [short, long] = cases.map(|(_, samples)| median(samples));
            println!("  {formula:28}{short:8.2}{long:8.2}{:7.2}", long / short);
        }
    }
    Ok(())
}

/// Each asset misses 3% of the rows, a different 3%, and a third of them list late.
fn ragged() -> Result {
    // On a virtual machine, fresh pages can cost the larger job more than its sums do.
    [256, 1024].into_iter().try_for_each(ragged_with)
}

fn ragged_with(assets: usize) -> Result {
    let (full, engine) = (market(2600, assets)?, engine(Dtype::F32)?);
    let is_closed = |cell: usize| {
        let (row, asset) = (cell / full.assets(), cell % full.assets());
        (row * 7 + asset * 13).is_multiple_of(33) || asset.is_multiple_of(3) && row < asset % 256
    };
    let mut ragged = full.clone();
    for name in full.column_names() {
        let mut values = full.require(name)?.to_vec();
        (0..values.len()).filter(|&cell| is_closed(cell)).for_each(|cell| values[cell] = f64::NAN);
        ragged = ragged.with_column(name, values)?;
    }
    let set = FactorSet::named("alpha101")?.with_stand_ins(&full)?;
    let mut cases = [(full, Vec::new()), (ragged, Vec::new())];
    for _ in 0..11 {
        for (panel, samples) in &mut cases {
            samples.push(seconds(&engine, &set, panel)?);
        }
    }
    let [full, ragged] = cases.map(|(_, samples)| median(samples));
    println!(
        "alpha101, 2600 x {assets}, f32: {full:.2} s full, {ragged:.2} s ragged, {:.2} times",
        ragged / full
    );
    Ok(())
}

fn memory() -> Result {
    let Ok(_) = peak_bytes() else {
        println!("Peak memory is measured on Linux only");
        return Ok(());
    };
    let panel = market(2600, 1024)?;
    let set = FactorSet::named("alpha101")?.with_stand_ins(&panel)?;
    // The peak only rises, so the smaller run comes first.
    for (dtype, bytes) in [(Dtype::F32, 4), (Dtype::F64, 8)] {
        let taken = seconds(&engine(dtype)?, &set, &panel)?;
        let per_cell = set.columns().count() * size_of::<f64>() + set.len() * bytes;
        let (data, peak) = ((per_cell * panel.rows() * panel.assets()) as f64, peak_bytes()?);
        println!(
            "alpha101, 2600 x 1024, {dtype}: the process peaks at {:.0} MB, {:.2} times the {:.0} MB \
             of inputs and outputs ({taken:.2} s)",
            peak / 1e6,
            peak / data,
            data / 1e6
        );
    }
    Ok(())
}

fn peak_bytes() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
}

fn stream() -> Result {
    for (name, rows, assets) in [("seller_exhaustion", 60_000, 1), ("alpha101", 600, 100)] {
        let panel = market(rows, assets)?;
        let set = FactorSet::named(name)?.with_stand_ins(&panel)?;
        let mut stream = Stream::new(&set, &panel, Dtype::F64)?;
        let start = Instant::now();
        black_box(stream.run(&panel)?);
        let micros = start.elapsed().as_secs_f64() * 1e6 / rows as f64;
        println!("{name}, streaming, assets: {assets}: {micros:.1} microseconds a bar");
    }
    Ok(())
}

/// Work that a peer does too.
#[derive(serde::Deserialize)]
struct Job {
    rows: usize,
    assets: usize,
    dtype: Dtype,
    /// A built-in set's name, or else lines of `name = formula`.
    factors: String,
    #[serde(default)]
    only: Vec<String>,
    repeats: usize,
    /// Where to leave the columns, and the factors named in `kept`, as raw f64.
    folder: Option<PathBuf>,
    #[serde(default)]
    kept: Vec<String>,
}

impl Job {
    /// Prints the seconds of each run after the first, as JSON.
    fn run(&self) -> Result {
        let (panel, engine) = (market(self.rows, self.assets)?, engine(self.dtype)?);
        let mut set = FactorSet::named(&self.factors)
            .or_else(|_| FactorSet::new().with_text(&self.factors))?;
        if !self.only.is_empty() {
            set = set.only(self.only.iter().map(String::as_str))?;
        }
        let set = set.with_stand_ins(&panel)?;
        let factors = engine.run(&set, &panel)?;
        if let Some(folder) = &self.folder {
            let write =
                |name, values: &[f64]| fs::write(folder.join(name), bytemuck::cast_slice(values));
            for name in panel.column_names() {
                write(name, panel.require(name)?)?;
            }
            for name in &self.kept {
                write(name, &factors.values(name).ok_or("no such factor")?)?;
            }
        }
        drop(factors);
        let samples = (0..self.repeats).map(|_| seconds(&engine, &set, &panel));
        println!("{:?}", samples.collect::<Result<Vec<_>>>()?);
        Ok(())
    }
}
