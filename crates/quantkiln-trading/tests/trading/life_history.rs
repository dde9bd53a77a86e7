//! Listings, membership, delistings, price limits and fees, against hand arithmetic.

use quantkiln_core::Progress;
use quantkiln_trading::{Costs, Market, Order, Playbook, Portfolio, Reason, factors::Universe};

use crate::support::*;

fn holding(market: &Market) -> Vec<f64> {
    run(market, &Playbook::signal("1").unwrap()).equity().to_vec()
}

#[test]
fn a_new_listing_takes_its_part_of_the_equity_then() {
    // A doubles alone. Then B lists and triples, on half of the 2,000.
    let bars = steps(2, &[10.0, NAN, 10.0, NAN, 20.0, NAN, 20.0, 5.0, 20.0, 5.0, 20.0, 15.0]);
    assert_near(&holding(&free(&bars)), &[1000.0, 1000.0, 2000.0, 2000.0, 2000.0, 4000.0]);
}

#[test]
fn an_asset_that_leaves_the_universe_is_sold_and_its_cash_is_put_to_work() {
    let bars = steps(2, &[10.0, 10.0, 10.0, 10.0, 10.0, 20.0, 10.0, 20.0, 10.0, 1.0, 20.0, 1.0]);
    let bars = with(bars, "member", &[1.0, 1.0, 1.0, 1.0, 1.0, 0.0, 1.0, 0.0, 1.0, 0.0, 1.0, 0.0]);
    let market = free(&bars)
        .with_universe(&Universe::formula("member").unwrap(), &Progress::default())
        .unwrap();
    assert_near(&holding(&market), &[1000.0, 1000.0, 1500.0, 1500.0, 1500.0, 3000.0]);
}

#[test]
fn a_delisting_return_is_earned() {
    let bars = steps(2, &[10.0, 10.0, 10.0, 10.0, 10.0, 10.0, 10.0, NAN]);
    let bars = with(bars, "dlret", &[NAN, NAN, NAN, NAN, NAN, -0.6, NAN, NAN]).adjusted().unwrap();
    assert_near(&holding(&free(&bars))[3..], &[700.0]);
}

#[test]
fn a_locked_limit_blocks_only_orders_in_its_direction() {
    let bars = daily(1, &[[10.0, 10.1, 9.9, 10.0], [9.0; 4], [8.1; 4], [8.0, 8.2, 7.9, 8.0]]);
    let result = ordering(&free(&bars), &[(0, Order::to(1.0)), (1, Order::to(0.0))]);
    assert_eq!(fills(&result), [(1, 9.0, Reason::Order), (3, 8.0, Reason::Order)]);
}

#[test]
fn a_fee_may_differ_between_purchases_and_sales() {
    let costs = Costs::NONE.with_buy_fee_bps(50.0).with_sell_fee_bps(10.0);
    // Half of the equity after the purchase's cost.
    let value = 500.0 / 1.0025;
    let result = ordering(
        &market(&steps(1, &[10.0; 3]), costs, thousand()),
        &[(0, Order::to(0.5)), (1, Order::to(0.0))],
    );
    assert_near(
        &result.fills().iter().map(|fill| fill.cost).collect::<Vec<_>>(),
        &[0.005 * value, 0.001 * value],
    );
}

#[test]
fn a_purchase_that_waits_for_a_halted_asset_keeps_its_place_in_a_portfolio() {
    let bars = steps(3, &[10.0, 10.0, 10.0, 10.0, NAN, 10.0, 10.0, 10.0, 10.0]);
    let bars = with(bars, "s", &[1.0, 3.0, 2.0, 1.0, NAN, 2.0, 1.0, 3.0, 2.0]);
    let best = Playbook::signal("s").unwrap().with_portfolio(Portfolio::top(2)).unwrap();
    assert_near(&run(&free(&bars), &best).positions()[6..], &[0.0, 0.5, 0.5]);
}
