use quantkiln_data::{CsvWriter, Simulator};

use crate::support::Shell;

const SCORES: &str = "scores --data bars.csv --expr week=pct_change(close,5) --expr range=high/low --test-from 2011-01-01";

fn shell() -> Shell {
    let shell = Shell::with(&[]);
    let bars = Simulator::new(400, 12).generate().unwrap();
    CsvWriter::default().save(&bars, shell.path("bars.csv")).unwrap();
    let groups =
        bars.symbols().iter().zip(0..).map(|(symbol, place)| format!("{symbol},g{}\n", place % 2));
    shell.write("groups.csv", format!("symbol,sector\n{}", groups.collect::<String>()));
    shell
}

#[test]
fn its_bundle_and_its_scores_file_each_give_the_same_backtest() {
    let (shell, held) = (shell(), "--read groups=groups.csv --top 2 --long-short --neutral sector");
    for learner in ["ridge", "trees", "mlp"] {
        let found = shell
            .json(&format!("{SCORES} {held} --learner {learner} --refit-every 50 --out {learner}"));
        assert!(
            found["rank_ic"].is_f64()
                && found["in_sample"] == false
                && found["fits"][1].is_object(),
            "{found:#}"
        );
        for again in [
            format!("--model {learner}"),
            format!(
                "--join score={learner}/scores.csv --signal score {held} --rebalance 5 --from 2011-01-01"
            ),
            format!("--model {learner} --signal score {held} --rebalance 5"),
        ] {
            assert_eq!(
                shell.json(&format!("backtest --data bars.csv {again}"))["total_return"],
                found["total_return"],
                "{again}"
            );
        }
    }
    shell.refuses(&format!("{SCORES} {held} --learner trees --out ridge"), "--overwrite");
}

#[test]
fn what_it_cannot_do_is_named() {
    let shell = shell();
    for (flags, cause) in [
        ("--neutral sector", "groups=FILE"),
        ("--top 13", "more assets"),
        ("--benchmark SPY", "neither a symbol"),
        ("--import bars.csv", "save_model"),
        ("--horizon 300", "too few"),
    ] {
        shell.refuses(&format!("{SCORES} {flags}"), cause);
    }
    shell.refuses("backtest --data bars.csv --signal close --long-short", "--top");
}
