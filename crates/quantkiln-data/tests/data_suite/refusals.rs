//! Input that must stop with a clear error.

use quantkiln_data::LoadOptions;

use crate::support::*;

#[test]
fn what_could_be_misread_is_refused() {
    let cases = [
        ("", "A.csv: the file is empty"),
        ("date;x\n2024-01-02;1.234\n", "line 2: `1.234` could have decimals or thousands"),
        (
            "date\tx\n2024-01-02\t998\n2024-01-03\t1.002\n",
            "line 3: `1.002` could have decimals or thousands",
        ),
        (
            "date;x\n2024-01-02;1,5\n2024-01-03;2,5\n2024-01-04;3.5\n",
            "line 4: `3.5` in column `x` is not a number with a decimal comma",
        ),
        (
            "date,x\n2024-01-02,1\n2024-01-03,1,500\n2024-01-04,2\n",
            "line 3: the row has 3 fields where 2",
        ),
        ("date,x\n2024-01-02,1\n2024-01-03,oops\n2024-01-04,2\n", "line 3: `oops` in column `x`"),
        ("date,x\n2024-01-02,oops\n2024-01-03,1\n2024-01-04,2\n", "line 2: `oops` in column `x`"),
        ("date,close\n2024-01-02,a\n2024-01-03,b\n", "line 2: `a` in column `close`"),
        (
            "date,x\n2023-02-29,1\n2024-01-03,2\n2024-01-04,2\n",
            "line 2: `2023-02-29` is not a date",
        ),
        (
            "date,x\n2024-01-02,1\n2024-01-03,2\nFeb 30 2024,2\n",
            "line 4: `Feb 30 2024` is not a date",
        ),
        ("date,x\n2024-01-02,1\n,2\n2024-01-04,2\n", "line 3: the time is missing"),
        (
            "date,x\n2024-01-02,1\nSecond table,\n2024-01-04,2\n",
            "line 3: `Second table` is not a date",
        ),
        ("date,x\n2024-01-02,1\n2024-01", "line 3: the row has 1 field"),
        ("date,x\n2024-01-02,1\n2024-01-03,\"2\n2024-01-04,3\n", "line 3: a quote is opened"),
        (
            "date,x\n13/01/2024,1\n01/14/2024,2\n",
            "line 3: `01/14/2024` is not a date if dates are day first",
        ),
        ("date,x\n9999-01-01,1\n", "line 2: `9999-01-01` is not a date"),
        ("time,x\n1.70891E+12,1\n", "line 2: `1.70891E+12` is not a date"),
        ("time,x\n1709078400000,1\n1709164800000000,2\n", "is not in microseconds like the others"),
        ("time,x\n2024-01-02 10:00:00Z,1\n2024-01-02 11:00:00,2\n", "some times have a UTC offset"),
        ("time,x\n2024-01-02 10:00:00 CST,1\n", "line 2: `2024-01-02 10:00:00 CST` is not a date"),
        ("x,y\n1,2\n3,4\n", "no column holds dates or times (the columns: x, y)"),
        ("date,close,Close\n2024-01-02,1,2\n", "could both be the close"),
        ("date,symbol,x\n2024-01-02,A,1\n2024-01-02,,2\n", "line 3: the symbol is missing"),
        ("date,firm,x\n2024-01-02,A,1\n2024-01-02,B,2\n", "`column=NAME:symbol`"),
        ("2024-01-02,1,2\n2024-01-03,3,4\n", "there is no header"),
        (
            "2024-01-02,1,2,0.5,1.5,9\n2024-01-03,1,2,0.5,1.5,9\n2024-01-04,1,2",
            "line 3: the row has 3 fields",
        ),
        (
            "{\"status\":\"ERROR\",\"error\":\"Unknown API Key\"}",
            "error response, not data: `Unknown API Key`",
        ),
        ("{\"ticker\":\"A\",\"status\":\"OK\",\"resultsCount\":0}", "holds no records"),
        (
            "{\"results\":[{\"t\":1709078400000,\n\"c\":1",
            "line 2: the JSON is not valid, or is cut short",
        ),
        ("date,x\n5 марта 2024,1\n6 марта 2024,2\n", "`5 марта 2024` is not a date"),
        ("date,x\n平成30年3月15日,1\n", "`平成30年3月15日` is not a date"),
        ("date,x\n030124,1\n030424,2\n", "`030124` is not a date"),
        ("date,x\n30124,1\n30424,2\n", "`30124` is not a date"),
        ("time,x\n34200.0174,1\n34200.1896,2\n34201.7351,2\n", "`34200.0174` is not a date"),
        ("time,x\n638448480000000000,1\n", "`638448480000000000` is not a date"),
        ("trade_id,price\n2000000001,1\n2000000002,2\n", "no column holds dates"),
        ("date,close\n2024-01-02,110'165\n", "`110'165` could be in 32nds"),
        ("ts_event,action,price,size\n1709303400000000001,A,5,1\n", "not every row is a trade"),
        (r#"{"retCode":1,"retMsg":"bad","result":{},"time":1709300000000}"#, "not data: `bad`"),
        (r#"{"columns":["v","c"],"index":[1],"data":[[200000000,1]]}"#, "neither a Polygon"),
        (
            "Date,A,,Date,B\n2024-03-14,1,,2024-03-14,1\n2024-03-15,2,,2024-03-18,2\n",
            "line 3: tables stand side by side",
        ),
        ("Date,A,Date.1,B\n2024-03-14,1,2024-03-15,1\n", "line 2: tables stand side by side"),
        ("date,x\n24-Mar-14,1\n24-Mar-15,2\n", "`24-Mar-14` could be"),
        ("date,x\n31/12/21,1\n31/12/22,2\n", "`31/12/21` could be"),
        ("date,x\n23/12/31,1\n24/01/31,2\n24/02/29,3\n24/03/31,4\n", "or year first"),
        ("date,x\n03.04.2024,1\n03.05.2024,2\n03.06.2024,2\n", "`03.04.2024` could be"),
        (
            "Date,Time,Half,x\n2024-03-14,11:00,AM,1\n2024-03-14,01:00,PM,2\n",
            "AM and PM are in a column",
        ),
        ("<DATE>;<TIME>;x\n240314;100100;1\n", "`240314` is not a date"),
        ("Datum,x\n14.03.2024,\"2,345\"\n", "could have decimals or thousands"),
        ("Datum\tx\n14.03.2024\t17.942\n", "could have decimals or thousands"),
        (
            "date,close,volume,note\n2024-03-14,999.5,7,\n2024-03-15,1,001.5,7,\n",
            "line 3: the row has 5 fields",
        ),
        ("2024-03-14,11,9,10.5,12\n2024-03-15,11,9,10,13\n", "there is no header"),
        ("Too Many Requests\r\n", "starts with `Too Many Requests`"),
        ("PK\u{3}\u{4}prices.csv", "cut short"),
    ];
    let wrong = |(text, cause): (&str, &str)| {
        Some(refusal(text, &[])).filter(|error| !error.contains(cause))
    };
    assert_eq!(cases.into_iter().filter_map(wrong).collect::<Vec<_>>(), [""; 0]);
    assert_mentions(
        LoadOptions::default().load("no/such.csv").unwrap_err(),
        &["such.csv", "no such file"],
    );
}

#[test]
fn ticks_need_a_time_of_day() {
    let text = "date,ms_of_day,price\n20240314,34200000,1\n20240314,34200001,1\n";
    assert_mentions(refusal(text, &["ticks"]), &["no time of day"]);
}

fn long_file(rows: i64, row: impl Fn(i64) -> String) -> String {
    (0..rows).fold("time,symbol,x\r\n".into(), |text, at| {
        text + &format!("{},{}\r\n", 1_700_000_000 + at, row(at))
    })
}

#[test]
fn lines_are_counted_across_blocks_and_quoted_line_ends() {
    let text = long_file(60_000, |at| format!("\"A\nB\",{}", if at == 59_000 { "x" } else { "1" }));
    assert_mentions(refusal(text, &[]), &["line 118002:"]);
}

#[test]
fn damaged_gzip_is_never_read_in_part() {
    let mut bytes = gzip(long_file(50_000, |at| format!("A,{at}")).as_bytes());
    for length in [5, bytes.len() / 2, bytes.len() - 3] {
        assert_mentions(refusal(&bytes[..length], &[]), &["damaged or cut short"]);
    }
    let checksum = bytes.len() - 6;
    bytes[checksum] ^= 1;
    assert_mentions(refusal(bytes, &[]), &["damaged or cut short"]);
}

#[test]
fn each_limit_stops_the_read_and_can_be_raised() {
    let text = long_file(40_000, |at| {
        format!("{},1", if at == 39_000 { "A".repeat(600_000) } else { "A".into() })
    });
    assert_mentions(refusal(&text, &["line-bytes=1000"]), &["line 39002:", "`line-bytes"]);
    assert_mentions(refusal(gzip(text.as_bytes()), &["file-bytes=500000"]), &["`file-bytes"]);
    assert_mentions(refusal(&text, &["cells=50000"]), &["80000 values", "`cells"]);
    assert_mentions(refusal(&text, &["columns=2"]), &["3 columns", "`columns"]);
    assert_eq!(read(&text, &["cells=80000"]).panel().assets(), 2);
    assert_mentions(refusal("x".repeat(5 << 20), &[]), &["line 1:", "`line-bytes"]);

    let blanks = gzip(format!("{}\n", " ".repeat(1 << 20)).as_bytes());
    let bomb = [gzip(b"date,x\n2024-01-02,1\n"), blanks.repeat(70)].concat();
    assert_mentions(refusal(bomb, &[]), &["`expansion"]);
}

#[test]
fn symbols_that_share_no_times_are_refused_before_allocating() {
    let text = long_file(30_000, |at| format!("S{at},1"));
    assert_mentions(refusal(text, &[]), &["30000 times x 30000 symbols", "`sparsity"]);
}
