//! On random markets with a joined file, corporate actions and a universe: nothing later changes
//! anything earlier, results are continuous in the cash, and a live session is a backtest.

use quantkiln_core::Progress;
use quantkiln_trading::{
    Backtest, Bundle, Costs, Live, Market, Playbook, Portfolio, Rebalance, Rules,
    data::{Interval, Join, Membership, Panel, Stamps},
    factors::Universe,
};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use crate::support::*;

const ROWS: usize = 400;
const ASSETS: usize = 5;
const LENGTHS: [&str; 6] = ["30m", "1h", "1d", "1w", "1mo", "3mo"];

struct Inputs {
    /// As traded, with splits and dividends.
    bars: Panel,
    /// Bars of another length, whose close is joined.
    other: Panel,
    members: Membership,
}

impl Inputs {
    fn random(length: &str, seed: u64) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let prices = with_gaps(&simulated(ROWS, ASSETS, seed));
        let split_row = |asset: usize| 90 + 60 * asset;
        let bars = changed(&prices, |name, row, asset, value| match row >= split_row(asset) {
            true if name == "volume" => value * 2.0,
            true => value / 2.0,
            false => value,
        });
        let cells = || (0..ROWS * ASSETS).map(|cell| (cell / ASSETS, cell % ASSETS));
        let splits: Vec<f64> =
            cells().map(|(row, asset)| if row == split_row(asset) { 2.0 } else { 1.0 }).collect();
        let dividends: Vec<f64> =
            cells().map(|(row, asset)| if row % 63 == 20 + asset { 0.2 } else { 0.0 }).collect();
        let bars = with(with(bars, "split_factor", &splits), "dividend", &dividends);

        let length: Interval = length.parse().unwrap();
        let halves = (0..48 * 600).map(|half| bars.times()[0] + half * 30 * MINUTE);
        let other = Panel::new(halves.collect(), bars.symbols().to_vec()).unwrap();
        let levels: Vec<f64> =
            (0..other.rows() * ASSETS).map(|_| rng.random_range(1.0..2.0)).collect();
        let other = with(other, "close", &levels)
            .resample(length)
            .unwrap()
            .with_bar_length(length, Stamps::Start);

        let period = |members: Membership, symbol: &String| {
            let [first, last] = [0..60, 200..ROWS].map(|rows| bars.times()[rng.random_range(rows)]);
            members.with_period(symbol, first, Some(last).filter(|_| rng.random_bool(0.5)))
        };
        let always = Membership::default().with_period(&bars.symbols()[1], bars.times()[0], None);
        let members = bars.symbols().iter().fold(always, period);
        Self { bars, other, members }
    }

    /// What was known when the first `rows` bars had ended.
    fn cut(&self, rows: usize) -> Self {
        let (end, timing) = (self.bars.times()[rows - 1] + DAY, self.other.timing());
        let known = self.other.times().partition_point(|&time| timing.end(time, None) <= end);
        Self {
            bars: self.bars.slice_rows(0..rows).unwrap(),
            other: self.other.slice_rows(0..known).unwrap(),
            members: self.members.clone(),
        }
    }

    fn join(&self) -> Join {
        Join::panel("x", &self.other)
    }

    fn market(&self, cash: f64) -> Market {
        let quiet = Progress::default();
        let bars = self.bars.adjusted().unwrap().join(&self.join(), &quiet).unwrap();
        let market = market(&bars, Costs::default(), Rules::default().with_cash(cash));
        market.with_universe(&Universe::Members(self.members.clone()), &quiet).unwrap()
    }
}

fn playbooks() -> [Playbook; 3] {
    [
        Playbook::signal("x > 1.5 && close > sma(close, 5)").unwrap(),
        Playbook::weights("(cs_rank(x * pct_change(close, 3)) - 0.5) / 2", Rebalance::Every(2))
            .unwrap(),
        Playbook::signal("x * rsi(close, 4)").unwrap().with_portfolio(Portfolio::top(2)).unwrap(),
    ]
}

fn for_all_inputs(check: impl Fn(&Inputs, &Playbook, &Backtest)) {
    for (seed, length) in (0..).zip(LENGTHS) {
        let inputs = Inputs::random(length, seed);
        for playbook in playbooks() {
            let whole = run(&inputs.market(1e6), &playbook);
            assert!(whole.metrics().fills > 20, "{length}");
            check(&inputs, &playbook, &whole);
        }
    }
}

#[test]
fn nothing_later_changes_anything_earlier() {
    for_all_inputs(|inputs, playbook, whole| {
        for rows in [170, 290] {
            let early = run(&inputs.cut(rows).market(1e6), playbook);
            assert_near(early.equity(), &whole.equity()[..rows]);
            assert_near(early.targets(), &whole.targets()[..rows * ASSETS]);
        }
    });
}

#[test]
fn one_more_unit_of_cash_changes_nothing_that_matters() {
    for_all_inputs(|inputs, playbook, whole| {
        let richer = run(&inputs.market(1e6 + 1.0), playbook);
        assert_within(&[richer.metrics().total_return], &[whole.metrics().total_return], 1e-5);
    });
}

#[test]
fn an_assets_signals_are_those_that_it_has_alone() {
    for (seed, length) in (0..).zip(LENGTHS) {
        let (inputs, [signal, ..]) = (Inputs::random(length, seed), playbooks());
        let together = run(&inputs.market(1e6), &signal);
        let alone =
            run(&Inputs { bars: inputs.bars.own_bars(1).unwrap(), ..inputs }.market(1e6), &signal);
        assert_near(
            &together.targets().iter().skip(1).step_by(ASSETS).copied().collect::<Vec<_>>(),
            alone.targets(),
        );
    }
}

#[test]
fn a_live_session_is_the_backtest() {
    for_all_inputs(|inputs, playbook, whole| {
        let (folder, quiet) = (tempfile::tempdir().unwrap(), Progress::default());
        let (bundle, state) =
            (Bundle::new(playbook, &inputs.market(1e6)).unwrap(), folder.path().join("state"));
        bundle.save(&folder).unwrap();
        let no_history = inputs.bars.slice_rows(0..0).unwrap();
        let mut live =
            Live::warmed_up_with(&bundle, &no_history, &[inputs.join()], &quiet).unwrap();
        let mut equity = Vec::new();
        for row in 0..ROWS {
            if row % 150 == 149 {
                live.save(&state).unwrap();
                live = Live::load(&Bundle::load(&folder).unwrap(), &state).unwrap();
                live.set_joins(&[inputs.join()], &quiet).unwrap();
            }
            equity.push(push_row(&mut live, &inputs.bars, row).unwrap().unwrap().equity);
        }
        assert_within(&equity, whole.equity(), 1e-9);
    });
}
