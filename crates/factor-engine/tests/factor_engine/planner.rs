//! Plans, and what an engine says about a run.

use factor_engine::{Device, Dtype, Engine, Error};

use crate::{run_in, support::*};

#[test]
fn common_terms_are_computed_once_and_elementwise_work_is_fused() {
    let set =
        set_of(["abs(ts_mean(close * open, 5) - close) / 2", "cs_rank(sma(open * close, 5))"]);
    let text = Engine::new(Device::Cpu).unwrap().explain(&set, &market(1, 10, 4)).unwrap();
    assert_eq!((text.matches("mean of").count(), text.matches("fused").count()), (1, 3), "{text}");
    assert!(
        text.contains("div(abs(difference(")
            && text.contains("fused coarse(")
            && text.contains("On the CPU in f64"),
        "{text}"
    );
}

#[test]
fn a_small_job_stays_on_the_cpu_and_says_why() {
    let factors =
        Engine::new(Device::Auto).unwrap().run(&set_of(["-close"]), &market(1, 9, 9)).unwrap();
    assert_eq!((factors.device(), factors.dtype()), (Device::Cpu, Dtype::F64));
    assert!(factors.placement().contains("because"), "{}", factors.placement());
    assert!(matches!(Engine::new(Device::Cuda(99)), Err(Error::Device(_))));
}

#[test]
fn buffers_are_reused_within_the_budget() {
    // Sixty whole-panel terms in the room of eight.
    let chain = (0..30).fold("close".to_owned(), |inner, _| format!("cs_rank(ts_sum({inner}, 2))"));
    let (set, panel) = (set_of([chain]), market(1, 100, 256));
    let run = |panels: u64| {
        let engine = Engine::new(Device::Cpu).unwrap().with_threads(2).unwrap();
        let bytes = panels * 100 * 256 * 8;
        let profile = factor_engine::profiles::select(Some("cpu"), Device::Cpu, None).unwrap();
        let capped = profile.with_memory_gb(bytes as f64 / f64::from(1 << 30));
        [engine.clone().with_memory_budget(bytes), engine.with_profile(&capped)]
            .map(|engine| engine.run(&set, &panel))
    };
    assert!(matches!(run(8), [Ok(_), Ok(_)]));
    assert!(matches!(run(1), [Err(Error::Memory(_)), Err(Error::Memory(_))]));
}

#[test]
fn threads_can_share_an_engine_and_a_set() {
    let engine = Engine::new(Device::Auto).unwrap().with_threads(2).unwrap();
    let set = set_of(["cs_rank(ts_corr(close, volume, 5))"]);
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let (engine, set, panel) = (&engine, &set, market(seed, 400, 50));
            scope.spawn(move || {
                assert_same_bits(
                    &engine.run(set, &panel).unwrap(),
                    &run_in(Dtype::F64, set, &panel),
                    0,
                );
            });
        }
    });
}

#[test]
fn gaps_are_counted_and_late_listings_are_not() {
    let x = [NAN, NAN, 1.0, 2.0, 3.0, NAN, 5.0, 6.0, 7.0];
    let run =
        |formula| run_in(Dtype::F64, &set_of([formula]), &panel(1, &[("x", &x), ("y", &[1.0; 9])]));
    let closed = |formula| run_in(Dtype::F64, &set_of([formula]), &panel(1, &[("x", &x)]));
    assert_eq!(closed("ts_mean(x, 3)").suppressed_by_gaps(), 0);
    assert_eq!(closed("ts_mean(x, 3, own_rows=false)").suppressed_by_gaps(), 2);
    assert_eq!(run("ts_mean(x, 3)").suppressed_by_gaps(), 2);
    assert!(run("ts_mean(x, 3)").gap_warning().unwrap().contains("min_periods"));
    for remedy in
        ["ts_mean(x, 3, min_periods=2)", "ts_mean(x, 3, own_rows=true)", "ts_mean(ffill(x), 3)"]
    {
        assert_eq!(run(remedy).gap_warning(), None, "{remedy}");
    }
}

#[test]
fn a_longer_run_before_leaves_no_trace_in_recycled_buffers() {
    let set = set_of(["delay(x, 1)", "delta(x * x, 3)", "ts_sum(delay(x, 2), 2)", "cs_sum(x)"]);
    for (dtype, assets) in [(Dtype::F64, 1), (Dtype::F32, 3)] {
        let run = |rows: usize| {
            let x: Vec<_> = (0..rows * assets).map(|cell| (cell / assets % 1000) as f64).collect();
            run_in(dtype, &set, &panel(assets, &[("x", &x)]))
        };
        let whole = run(20_000);
        // Each run is a little shorter than the last, and so is offered its buffers.
        for rows in [10_000, 9900, 9500, 9100] {
            let part = run(rows);
            assert_eq!(values_of(&part, "delay(x, 1)")[7 * assets], 6.0);
            assert_same_bits(&part, &whole, 0);
        }
    }
}
