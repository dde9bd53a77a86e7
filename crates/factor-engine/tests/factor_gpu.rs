//! The GPU kernels on the tests' GPU, which may be a software one.

mod support;

use factor_engine::{Device, Dtype, Engine, Error, FactorSet, Factors, Panel};
use support::*;

/// Every test here needs it, so without one they are all skipped.
fn device() -> Device {
    quantkiln_runtime::internal::test_gpu().unwrap_or_else(|| std::process::exit(0))
}

fn gpu() -> Engine {
    Engine::new(device()).unwrap()
}

fn on_gpu(set: &FactorSet, panel: &Panel) -> Factors {
    let factors = gpu().run(set, panel).unwrap();
    assert_eq!((factors.device(), factors.dtype()), (device(), Dtype::F32));
    factors
}

fn on_cpu(set: &FactorSet, panel: &Panel) -> Factors {
    Engine::new(Device::Cpu).unwrap().with_dtype(Dtype::F32).run(set, panel).unwrap()
}

fn assert_matches_cpu(set: &FactorSet, panel: &Panel) {
    let (gpu, cpu) = (on_gpu(set, panel), on_cpu(set, panel));
    for name in set.names() {
        assert_close(name, &gpu.values(name).unwrap(), &cpu.values(name).unwrap(), 2e-4, |_| 1.0);
    }
}

fn nested() -> FactorSet {
    set_of([
        "cs_rank(ts_corr(cs_zscore(close), ema(volume, 4), 6))",
        "ts_mean(cs_demean(close, group=sector), 5) + delay(open, 3)",
        "cs_quantile(ts_std(high, 9, own_rows=true), 0.3)",
        "close",
    ])
}

#[test]
fn operators_match_the_plain_reference() {
    for (seed, (rows, assets, window)) in
        (0..).zip([(90, 1, 7), (45, 37, 5), (12, 9, 15), (20, 3, 1)])
    {
        check_reference(&hostile(seed, rows, assets), window, on_gpu);
    }
}

#[test]
fn precision_cases_hold() {
    check_precision_cases(on_gpu);
    check_scale_does_not_matter(on_gpu);
}

#[test]
fn values_are_those_of_pandas_and_ta_lib() {
    golden::check(on_gpu);
}

#[test]
fn the_built_in_sets_match_the_cpu() {
    assert_matches_cpu(&FactorSet::named("seller_exhaustion").unwrap(), &market(7, 1500, 2));
    // Rounding may settle a near tie the other way, which moves a rank by a whole step.
    let panel = market(7, 270, 12);
    for set in ["alpha101", "alpha158"].map(|name| FactorSet::named(name).unwrap()) {
        let (gpu, cpu) = (on_gpu(&set, &panel), on_cpu(&set, &panel));
        for name in set.names() {
            let (gpu, cpu) = (gpu.as_f32(name).unwrap(), cpu.as_f32(name).unwrap());
            let agree = |(a, b): &(&f32, &f32)| {
                a.is_nan() && b.is_nan() || (*a - *b).abs() <= 1e-3 * (b.abs() + 0.01)
            };
            let share = gpu.iter().zip(cpu).filter(agree).count() as f64 / cpu.len() as f64;
            assert!(share > 0.99, "{name}: {share}");
        }
    }
}

#[test]
fn indicators_match_the_cpu() {
    let formulas = [
        "rsi(close)",
        "adx(5)",
        "atr(5)",
        "cci(9)",
        "mfi(9)",
        "stoch_d(9)",
        "macd_hist(close)",
        "obv() / 1e6",
    ];
    assert_matches_cpu(&set_of(formulas), &market(1, 80, 5));
}

#[test]
fn long_histories_carry_their_state_between_launches() {
    let set = set_of(["ema(x, 500)", "ffill(x)", "ts_max(x, 3000, own_rows=true)"]);
    assert_matches_cpu(&set, &hostile(2, 70_000, 2));
}

#[test]
fn later_rows_never_change_earlier_values() {
    let panel = market(3, 60, 7);
    for kept in [0, 4, 31] {
        assert_same_bits(
            &on_gpu(&nested(), &slice(&panel, 0..kept)),
            &on_gpu(&nested(), &panel),
            0,
        );
    }
}

#[test]
fn streams_and_splitting_do_not_change_the_results() {
    let (set, panel) = (nested(), market(4, 120, 30));
    let whole = on_gpu(&set, &panel);
    assert!(whole.placement().contains("on 4 streams"), "{}", whole.placement());
    let profile = factor_engine::profiles::select(None, device(), None).unwrap();
    for (engine, how) in [
        (gpu().with_profile(&profile.with_memory_gb(1e-4)), "split into"),
        (gpu().with_streams(false), "on one stream"),
        (gpu().with_memory_budget(100_000), "split into"),
    ] {
        let factors = engine.run(&set, &panel).unwrap();
        assert!(factors.placement().contains(how), "{}", factors.placement());
        assert_same_bits(&factors, &whole, 0);
    }
    assert!(matches!(gpu().with_memory_budget(1000).run(&set, &panel), Err(Error::Memory(_))));
}

#[test]
fn threads_can_share_an_engine() {
    let (engine, set) = (gpu(), nested());
    std::thread::scope(|scope| {
        for seed in 0..3 {
            let (engine, set, panel) = (&engine, &set, market(seed, 50, 6));
            scope.spawn(move || {
                assert_same_bits(&engine.run(set, &panel).unwrap(), &on_gpu(set, &panel), 0)
            });
        }
    });
}

#[test]
fn results_can_stay_on_the_device_as_tensors() {
    fn check<B: factor_engine::nn::GpuBackend>() {
        let set = set_of(["close * 2", "ts_max(close, 3, min_periods=1)"]);
        let panel = market(5, 10, 3);
        let tensors = gpu().run_to_tensors::<B>(&set, &panel).unwrap();
        assert_eq!(tensors[0].dims(), [10, 3]);
        let sums = (tensors[0].clone() + tensors[1].clone()).into_data();
        let formula = "close * 2 + ts_max(close, 3, min_periods=1)";
        let expected = values_of(&on_cpu(&set_of([formula]), &panel), formula);
        assert_close(formula, &sums.iter().collect::<Vec<f64>>(), &expected, 1e-6, |_| 0.0);
        assert!(Engine::new(Device::Cpu).unwrap().run_to_tensors::<B>(&set, &panel).is_err());
    }
    match device() {
        #[cfg(feature = "cuda")]
        Device::Cuda(_) => check::<quantkiln_runtime::nn::Cuda>(),
        #[cfg(feature = "rocm")]
        Device::Rocm(_) => check::<quantkiln_runtime::nn::Rocm>(),
        #[cfg(feature = "wgpu")]
        Device::Wgpu(_) => check::<quantkiln_runtime::nn::Wgpu>(),
        other => panic!("{other} is no GPU of this build"),
    }
}

#[test]
fn a_named_gpu_refuses_what_it_cannot_do() {
    let panel = market(6, 10, 3);
    let refusal =
        |engine: Engine, set: &FactorSet| engine.run(set, &panel).unwrap_err().to_string();
    assert!(refusal(gpu().with_dtype(Dtype::F64), &nested()).contains("only the CPU has f64"));
    let custom = FactorSet::new()
        .with_function("first", |w| w[0])
        .unwrap()
        .with("a", "first(close, 2)")
        .unwrap();
    assert!(refusal(gpu(), &custom).contains("custom window function"));
    assert!(matches!(Engine::new(Device::Wgpu(99)), Err(Error::Device(_))));
}

#[test]
fn a_panel_may_have_more_cells_than_one_axis_has_threads() {
    let x: Vec<f64> = (0..2100 * 1024).map(f64::from).collect();
    assert_matches_cpu(&set_of(["delta(x) + x / 4096"]), &panel(1024, &[("x", &x)]));
}

#[test]
fn auto_times_both_sides_and_leaves_a_wide_rank_to_the_cpu() {
    // Only the environment can offer `auto` a software adapter, so this runs in a process of its own.
    if std::env::var_os("QUANTKILN_BACKEND").is_none() {
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let output = again
            .arg("auto_times")
            .env("QUANTKILN_BACKEND", device().to_string())
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        return assert!(said.contains("1 passed"), "{said}");
    }
    let panel = panel(200_000, &[("x", &vec![1.0; 200_000 * 50])]);
    let text = Engine::new(Device::Auto).unwrap().explain(&set_of(["cs_rank(x)"]), &panel).unwrap();
    assert!(text.contains("On the CPU") && text.contains("measured speeds"), "{text}");
}
