//! The flags for costs and for the account's rules.

use quantkiln_cli::Result;
use quantkiln_core::Maybe;
use quantkiln_data::{Panel, Session};
use quantkiln_trading::{Bundle, Costs, Market, Rules};

#[derive(clap::Args)]
pub struct AccountFlags {
    /// Pay no cost but those that are given
    #[arg(long)]
    no_costs: bool,
    /// The fee, in basis points of the value traded [default: 1]
    #[arg(long, value_name = "N")]
    fee_bps: Option<f64>,
    /// The whole bid-ask spread, of which a trade pays half [default: 4]
    #[arg(long, value_name = "N")]
    spread_bps: Option<f64>,
    /// How far the price moves against a trade [default: 2]
    #[arg(long, value_name = "N")]
    slippage_bps: Option<f64>,
    /// The yearly cost of a short position [default: 0.01]
    #[arg(long, value_name = "FRACTION")]
    borrow_rate: Option<f64>,
    /// Market impact: this x the bar's volatility x the root of the trade's share of its volume [default: 0.5 with over a million in cash, else 0]
    #[arg(long, value_name = "N")]
    impact: Option<f64>,
    /// The most of a bar's volume that an order fills, with 0 for no cap [default: 0.1 with over a million in cash, else 0]
    #[arg(long, value_name = "FRACTION")]
    volume_share: Option<f64>,
    /// The starting cash [default: 100000]
    #[arg(long, value_name = "N")]
    cash: Option<f64>,
    /// Trade whole units only
    #[arg(long)]
    whole_units: bool,
    /// The cap on all positions, as a multiple of the equity [default: 1]
    #[arg(long, value_name = "N")]
    leverage: Option<f64>,
    /// Close a position that has lost this share of its entry price
    #[arg(long, value_name = "FRACTION")]
    stop_loss: Option<f64>,
    /// Close a position that has gained this share of its entry price
    #[arg(long, value_name = "FRACTION")]
    take_profit: Option<f64>,
    /// Close a position after this many bars
    #[arg(long, value_name = "BARS")]
    longest_hold: Option<u32>,
    /// Close everything at the end of these hours, as in 09:30-16:00
    #[arg(long, value_name = "HOURS")]
    flatten: Option<Session>,
}

impl AccountFlags {
    /// The bars as a market. A flag wins over what the bundle was made with.
    pub fn market(&self, bars: &Panel, bundle: Option<&Bundle>) -> Result<Market> {
        let usual = match bundle {
            Some(bundle) => bundle.market(bars)?,
            None => Market::new(bars, Costs::default())?,
        };
        let costs = (if self.no_costs { Costs::NONE } else { usual.costs() })
            .maybe(self.fee_bps, Costs::with_fee_bps)
            .maybe(self.spread_bps, Costs::with_spread_bps)
            .maybe(self.slippage_bps, Costs::with_slippage_bps)
            .maybe(self.borrow_rate, Costs::with_borrow_rate)
            .maybe(self.impact, Costs::with_impact)
            .maybe(self.volume_share, Costs::with_volume_share);
        let rules = (usual.rules().clone())
            .maybe(self.whole_units.then_some(true), Rules::with_whole_units)
            .maybe(self.cash, Rules::with_cash)
            .maybe(self.leverage, Rules::with_leverage)
            .maybe(self.stop_loss, Rules::with_stop_loss)
            .maybe(self.take_profit, Rules::with_take_profit)
            .maybe(self.longest_hold, Rules::with_longest_hold)
            .maybe(self.flatten.clone(), Rules::with_flattening);
        Ok(Market::new(usual.bars(), costs)?.with_rules(rules)?)
    }
}
