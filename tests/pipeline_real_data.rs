//! The pipeline on real daily bars.

use quantkiln::{Device, Pipeline};

#[test]
#[ignore = "needs QUANTKILN_MARKET_DATA"]
fn every_stocknet_asset_gets_finite_figures() {
    let folder = std::env::var("QUANTKILN_MARKET_DATA").expect("QUANTKILN_MARKET_DATA is not set");
    let pipeline =
        Pipeline::new().with_data(format!("{folder}/daily/stocknet88")).with_device(Device::Cpu);
    let outcome = pipeline.with_epochs(2).with_steps(20_000).run().unwrap();
    assert_eq!(
        (outcome.bars().assets(), outcome.bars().rows(), outcome.bars().is_synthetic()),
        (88, 1258, false)
    );
    for asset in 0..88 {
        let qlikes = outcome
            .evaluation()
            .models()
            .map(|model| outcome.evaluation().asset_scores(model, asset).unwrap().qlike);
        let returns =
            [outcome.agent(), outcome.buy_and_hold()].map(|test| test.account_returns()[asset]);
        assert!(qlikes.chain(returns).all(f64::is_finite), "{}", outcome.bars().symbols()[asset]);
    }
}
