//! Every command obeys `--universe` and `--join`. The files are synthetic.

use std::fmt::Write;

use quantkiln_data::{CsvWriter, Simulator, format_time, parse_time};

use crate::{
    live::live,
    support::{Shell, column},
};

#[test]
fn the_baselines_hold_only_members() {
    let json = Shell::in_case("joins/baselines-ignore-universe").json(
        "scores --data prices.csv.gz --expr a=pct_change(close,5) --universe member --learner ridge --top 2 --no-costs",
    );
    // The members stay within 1.5% of 100, and the one other asset more than triples.
    for (name, baseline) in json["baselines"].as_object().unwrap() {
        assert!(baseline["total_return"].as_f64().unwrap().abs() < 0.05, "{name}: {baseline}");
    }
}

#[test]
fn the_default_portfolio_is_a_fifth_of_the_assets_alive() {
    let equity = [5, 6].map(|generations: i64| {
        // Ten symbols are alive at a time, for 200 days.
        let mut text = String::from("date,symbol,close\n");
        for symbol in 0..10 * generations {
            let bars = Simulator::new(200, 1).with_seed(symbol as u64).generate().unwrap();
            for (day, close) in (symbol / 10 * 200..).zip(bars.require("close").unwrap()) {
                let date = format_time(parse_time("2018-01-01").unwrap() + day * 86_400_000_000_000);
                writeln!(text, "{date},S{symbol:02},{close}").unwrap();
            }
        }
        let shell = Shell::with(&[]);
        shell.write("bars.csv", text);
        shell.run("scores --data bars.csv --expr r=pct_change(close) --learner ridge --test-from 2018-07-01 --to 2018-07-15 --out run").unwrap();
        let last = (0..10).map(|symbol| shell.column("run/equity.csv", &format!("S{symbol:02}")).pop().unwrap());
        assert_eq!(last.filter(|weight| weight != "0").collect::<Vec<_>>(), ["0.5"; 2]);
        shell.column("run/equity.csv", "equity")
    });
    assert_eq!(equity[0], equity[1]);
}

/// Three assets, with a news score for each. The last is a member from row 200 to row 339.
struct Files {
    shell: Shell,
    dates: Vec<String>,
    symbols: Vec<String>,
}

const FLAGS: &str = "--join news=scores.csv --universe members.csv";

impl Files {
    fn new() -> Self {
        let (shell, bars) = (Shell::with(&[]), Simulator::new(400, 3).generate().unwrap());
        for (name, rows) in [("bars.csv", 0..400), ("history.csv", 0..300), ("new.csv", 300..400)] {
            CsvWriter::default().save(&bars.slice_rows(rows).unwrap(), shell.path(name)).unwrap();
        }
        let dates: Vec<String> = bars.times().iter().copied().map(format_time).collect();
        let mut scores = String::from("date,symbol,news\n");
        for row in (0..400).filter(|row| row % 7 == 0 || row % 11 == 0) {
            for (asset, symbol) in bars.symbols().iter().enumerate() {
                writeln!(scores, "{},{symbol},{}", dates[row], (row * 13 + asset * 29) % 17)
                    .unwrap();
            }
        }
        shell.write("scores.csv", scores);
        let [first, second, last] = bars.symbols() else { panic!("not three assets") };
        let (start, joins, leaves) = (&dates[0], &dates[200], &dates[339]);
        shell.write(
            "members.csv",
            format!(
                "symbol,start,end\n{first},{start},\n{second},{start},\n{last},{joins},{leaves}\n"
            ),
        );
        Self { shell, dates, symbols: bars.symbols().to_vec() }
    }

    /// The last asset is held in a run only while it is a member.
    #[track_caller]
    fn assert_only_members_held(&self, run: &str) {
        let [times, held] = ["time", &self.symbols[2]]
            .map(|name| self.shell.column(&format!("{run}/equity.csv"), name));
        assert_eq!(times.last(), self.dates.last());
        for (time, _) in times.iter().zip(held).filter(|(_, held)| held != "0") {
            assert!(self.dates[201..=340].contains(time), "{time}");
        }
    }

    /// A live session that is restarted halfway gives the targets of a backtest of the saved strategy.
    #[track_caller]
    fn assert_live_replays(&self) {
        let shell = &self.shell;
        shell
            .run(&format!(
                "backtest --data bars.csv --model run --from {} --out again {FLAGS}",
                self.dates[300]
            ))
            .unwrap();
        self.assert_only_members_held("again");
        std::fs::copy(shell.path("run/strategy.json"), shell.path("strategy.json")).unwrap();
        let feed = std::fs::read_to_string(shell.path("new.csv")).unwrap();
        let half: String = feed.lines().take(151).map(|line| format!("{line}\n")).collect();
        let mut printed = String::from("time,symbol,position\n");
        for (input, history) in [(&half, " --history history.csv"), (&feed, "")] {
            let flags = format!("{FLAGS}{history}");
            let (output, error) = live(shell, &flags.split(' ').collect::<Vec<_>>(), input);
            assert_eq!(error, None);
            printed += &output;
        }
        let positions: Vec<f64> =
            column(&printed, "position").iter().map(|cell| cell.parse().unwrap()).collect();
        assert_eq!(positions.len(), 300);
        for (asset, symbol) in self.symbols.iter().enumerate() {
            // A target is held from the next bar on.
            for (row, held) in shell.column("again/equity.csv", symbol)[1..].iter().enumerate() {
                let difference = held.parse::<f64>().unwrap() - positions[row * 3 + asset];
                assert!(difference.abs() < 1e-6, "{symbol} at {}", self.dates[300 + row]);
            }
        }
    }
}

#[test]
fn factors_count_members() {
    let files = Files::new();
    let text = files
        .shell
        .run(&format!("factors --data bars.csv {FLAGS} --expr n=cs_count(news) --out -"))
        .unwrap();
    let cells = column(&text, "symbol").into_iter().zip(column(&text, "n"));
    let counts: Vec<String> =
        cells.filter(|(symbol, _)| *symbol == files.symbols[0]).map(|(_, count)| count).collect();
    assert_eq!(
        counts,
        (0..400).map(|row| if (200..340).contains(&row) { "3" } else { "2" }).collect::<Vec<_>>()
    );
}

#[test]
fn a_backtest_and_its_live_session_agree() {
    let files = Files::new();
    files
        .shell
        .run(&format!("backtest --data bars.csv {FLAGS} --signal cs_rank(news)>0.6 --out run"))
        .unwrap();
    files.assert_only_members_held("run");
    assert!(files.shell.column("run/trades.csv", "symbol").contains(&files.symbols[2]));
    files.assert_live_replays();
}

#[test]
fn a_scorer_and_its_live_session_agree() {
    let files = Files::new();
    let flags = format!(
        "--expr a=news --expr b=pct_change(close) --learner ridge --top 1 --test-from {}",
        files.dates[290]
    );
    files.shell.run(&format!("scores --data bars.csv {FLAGS} {flags} --out run")).unwrap();
    files.assert_live_replays();
}

#[test]
fn an_agent_and_its_live_session_agree() {
    let files = Files::new();
    files
        .shell
        .run(&format!("ppo train --env trading --data bars.csv {FLAGS} --steps 2048 --out run"))
        .unwrap();
    files.assert_live_replays();
    files.shell.refuses("backtest --data bars.csv --model run", "news");
}

#[test]
fn a_portfolio_agent_does_not_see_an_asset_that_is_no_member() {
    let (shell, bars) = (Shell::with(&[]), Simulator::new(300, 3).generate().unwrap());
    let members: Vec<f64> = (0..900).map(|cell| f64::from(cell % 3 < 2)).collect();
    let returns = [0.0, 5000.0].map(|added| {
        let volumes = bars.require("volume").unwrap().iter().enumerate();
        let volumes: Vec<f64> = volumes
            .map(|(cell, volume)| volume + added * ((cell % 3 / 2) * (cell % 7)) as f64)
            .collect();
        let bars = bars
            .clone()
            .with_column("volume", volumes)
            .unwrap()
            .with_column("member", &members[..])
            .unwrap();
        CsvWriter::default().save(&bars, shell.path("bars.csv")).unwrap();
        shell.json(
            "ppo train --env portfolio --data bars.csv --universe member --steps 2048 --episodes 4",
        )["eval_mean_return"]
            .as_f64()
            .unwrap()
    });
    assert_eq!(returns[0], returns[1]);
}

#[test]
fn a_volatility_model_reads_joined_values_and_measures_members() {
    let files = Files::new();
    let text =
        files.shell.run(&format!("volatility measure --data bars.csv {FLAGS} --out -")).unwrap();
    let cells = column(&text, "symbol").into_iter().zip(column(&text, "date"));
    let dates: Vec<String> =
        cells.filter(|(symbol, _)| *symbol == files.symbols[2]).map(|(_, time)| time).collect();
    assert_eq!(dates, files.dates[200..340]);
    assert!(column(&text, "news").iter().all(|news| !news.is_empty()));
    files
        .shell
        .run(&format!(
            "volatility train --data bars.csv {FLAGS} --epochs 1 --seeds 1 --folds 1 --out run"
        ))
        .unwrap();
    let latest = files
        .shell
        .run(&format!("volatility predict --data bars.csv {FLAGS} --model run"))
        .unwrap();
    assert_eq!(
        files
            .symbols
            .iter()
            .map(|symbol| latest.contains(&format!("\n{symbol}")))
            .collect::<Vec<_>>(),
        [true, true, false]
    );
    files.shell.refuses("volatility predict --data bars.csv --model run", "news");
}
