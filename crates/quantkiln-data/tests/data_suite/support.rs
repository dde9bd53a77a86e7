use quantkiln_data::{LoadOptions, Loaded, Panel, format_time, parse_time};

pub const NAN: f64 = f64::NAN;

pub fn times(texts: &[&str]) -> Vec<i64> {
    texts.iter().map(|text| parse_time(text).unwrap()).collect()
}

pub fn stamps(panel: &Panel) -> Vec<String> {
    panel.times().iter().copied().map(format_time).collect()
}

pub fn panel(stamps: &[&str], symbols: &[&str], columns: &[(&str, &[f64])]) -> Panel {
    let panel = Panel::new(times(stamps), symbols.iter().map(|&s| s.into()).collect()).unwrap();
    columns.iter().fold(panel, |panel, (name, values)| panel.with_column(name, *values).unwrap())
}

/// Equal values, with NaN equal to NaN.
#[track_caller]
pub fn assert_column(panel: &Panel, name: &str, expected: &[f64]) {
    assert_eq!(format!("{:?}", panel.require(name).unwrap()), format!("{expected:?}"), "{name}");
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "expected {parts:?} in: {text}");
}

pub fn options(settings: &[&str]) -> LoadOptions {
    settings.iter().fold(LoadOptions::default(), |options, one| options.with_setting(one).unwrap())
}

#[track_caller]
pub fn read(text: &(impl AsRef<[u8]> + ?Sized), settings: &[&str]) -> Loaded {
    options(settings).load_bytes("A.csv", text.as_ref()).unwrap()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    std::io::Write::write_all(&mut encoder, bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder
}

pub fn refusal(bytes: impl AsRef<[u8]>, settings: &[&str]) -> String {
    match options(settings).load_bytes("A.csv", bytes.as_ref()) {
        Ok(loaded) => format!(
            "no error for {}: {}",
            String::from_utf8_lossy(bytes.as_ref()),
            loaded.account()
        ),
        Err(error) => error.to_string(),
    }
}
