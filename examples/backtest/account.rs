//! The flags for costs and for the account's rules.

use quantkiln::{
    data::{Panel, Session},
    trading::{Bundle, Costs, Market, Rules},
};

use crate::common::Result;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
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
        let market = Market::new(usual.bars(), self.costs(usual.costs()))?;
        Ok(market.with_rules(self.rules(usual.rules().clone()))?)
    }

    fn costs(&self, usual: Costs) -> Costs {
        let costs = if self.no_costs { Costs::NONE } else { usual };
        let costs = self.fee_bps.into_iter().fold(costs, Costs::with_fee_bps);
        let costs = self.spread_bps.into_iter().fold(costs, Costs::with_spread_bps);
        let costs = self.slippage_bps.into_iter().fold(costs, Costs::with_slippage_bps);
        self.borrow_rate.into_iter().fold(costs, Costs::with_borrow_rate)
    }

    fn rules(&self, usual: Rules) -> Rules {
        let rules = if self.whole_units { usual.with_whole_units(true) } else { usual };
        let rules = self.cash.into_iter().fold(rules, Rules::with_cash);
        let rules = self.leverage.into_iter().fold(rules, Rules::with_leverage);
        let rules = self.stop_loss.into_iter().fold(rules, Rules::with_stop_loss);
        let rules = self.take_profit.into_iter().fold(rules, Rules::with_take_profit);
        let rules = self.longest_hold.into_iter().fold(rules, Rules::with_longest_hold);
        self.flatten.clone().into_iter().fold(rules, Rules::with_flattening)
    }
}
