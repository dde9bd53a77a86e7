use crate::support::{Result, Shell};

/// The CSV that these flags give for a small file.
fn output(words: &[&str]) -> Result<String> {
    let shell = Shell::with(&[]);
    shell.write("A.csv", "date,X,y\n2024-01-02,0.1,1\n2024-01-03,0.2,0\n2024-01-04,,4\n");
    shell.words(&[&["factors", "--data", "A.csv", "--out", "-"], words].concat())
}

#[test]
fn values_are_written_in_time_order_and_read_back_exactly() {
    let want =
        "time,symbol,Sum,up\n2024-01-02,A,,0\n2024-01-03,A,0.30000000000000004,1\n2024-01-04,A,,\n";
    let words = ["--expr", "Sum=ts_sum(x, 2d)", "--expr", "up=x > y", "--streaming"];
    assert_eq!(output(&words[..4]).unwrap(), want);
    assert_eq!(output(&words).unwrap(), want);
    let single = output(&["--expr", "a=x", "--expr", "b=y", "--only", "a", "--dtype", "f32"]);
    assert!(single.unwrap().starts_with("time,symbol,a\n2024-01-02,A,0.1\n"));
}

#[test]
fn bad_flags_name_their_cause() {
    for (words, cause) in [
        (&["--expr", "x + 1"][..], "NAME=FORMULA"),
        (&["--set", "alpha100"], "did you mean `alpha101`"),
        (&["--set", "seller_exhaustion"], "column `close`"),
        (&["--expr", "a=x", "--only", "b"], "no factor `b`"),
        (&["--expr", "a=x", "--streaming", "--backend", "wgpu"], "runs on the CPU"),
    ] {
        let message = output(words).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}
