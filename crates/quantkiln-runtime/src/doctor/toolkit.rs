//! The CUDA and ROCm toolkits, which compile kernels at run time.

use std::{
    env, fmt, fs,
    path::{Path, PathBuf},
};

use serde::Serialize;

/// Major and minor.
type Version = (u32, u32);

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Toolkit {
    name: &'static str,
    path: PathBuf,
    version: String,
}

impl Toolkit {
    pub fn installed() -> Vec<Self> {
        let places = |variable, usual: &'static [&str]| {
            env::var_os(variable)
                .map(PathBuf::from)
                .into_iter()
                .chain(usual.iter().map(PathBuf::from))
        };
        let cuda =
            places("CUDA_PATH", &["/usr/local/cuda", "/opt/cuda", "/usr"]).find_map(Self::cuda);
        cuda.into_iter().chain(places("ROCM_PATH", &["/opt/rocm"]).find_map(Self::rocm)).collect()
    }

    fn cuda(path: PathBuf) -> Option<Self> {
        let header = text(&path, "include/cuda.h")?;
        let number = header.lines().find_map(|line| line.strip_prefix("#define CUDA_VERSION"))?;
        let (major, minor) = from_number(number.trim().parse().ok()?);
        Some(Self { name: "CUDA", path, version: format!("{major}.{minor}") })
    }

    fn rocm(path: PathBuf) -> Option<Self> {
        Some(Self { name: "ROCm", version: text(&path, ".info/version")?.trim().into(), path })
    }
}

impl fmt::Display for Toolkit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} in {}", self.name, self.version, self.path.display())
    }
}

fn text(folder: &Path, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(folder.join(file)).ok()?).into_owned())
}

fn from_number(number: u32) -> Version {
    (number / 1000, number % 1000 / 10)
}

pub(super) fn built_for_cuda() -> Option<Version> {
    #[cfg(feature = "cuda")]
    return Some(from_number(cudarc::driver::sys::CUDA_VERSION));
    #[cfg(not(feature = "cuda"))]
    None
}

/// Where the CUDA toolkit, the driver and this build do not go together.
pub(super) fn mismatches(
    toolkits: &[Toolkit],
    driver: Option<&str>,
    built: Option<Version>,
) -> Vec<String> {
    let parse = |text: &str| -> Option<Version> {
        let (major, minor) = text.split_once('.')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    };
    let toolkit = toolkits.iter().find(|toolkit| toolkit.name == "CUDA");
    let (toolkit, driver) =
        (toolkit.and_then(|found| parse(&found.version)), driver.and_then(parse));
    let (Some(built), mut problems) = (built, Vec::new()) else { return Vec::new() };
    if let Some((toolkit, driver)) =
        toolkit.zip(driver).filter(|(toolkit, driver)| toolkit > driver)
    {
        problems.push(format!(
            "the CUDA toolkit is {}.{}, and the driver runs kernels only up to {}.{}; update the driver, or install the older toolkit",
            toolkit.0, toolkit.1, driver.0, driver.1
        ));
    }
    if let Some((major, minor)) = toolkit.into_iter().chain(driver).min()
        && (built > (major, minor) || built.0 != toolkit.map_or(built.0, |toolkit| toolkit.0))
    {
        problems.push(format!(
            "this build is for CUDA {}.{}, and the machine has {major}.{minor}; if CUDA fails, build with CUDARC_CUDA_VERSION={}",
            built.0,
            built.1,
            // Drivers report a 12.7 that was never a toolkit, and that cudarc refuses.
            if (major, minor) == (12, 7) { 12060 } else { major * 1000 + minor * 10 }
        ));
    }
    problems
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_from_the_toolkits_and_compared_as_numbers() {
        let folder = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| {
            quantkiln_core::files::write_atomic(folder.path().join(file), text.as_bytes()).unwrap()
        };
        assert_eq!(Toolkit::cuda(folder.path().into()), None);
        write("include/cuda.h", "/** CUDA API version number */\n#define CUDA_VERSION 12080\n");
        write(".info/version", "6.4.1-83\n");
        let found = [Toolkit::cuda, Toolkit::rocm].map(|find| find(folder.path().into()).unwrap());
        assert_eq!([&found[0].version, &found[1].version], ["12.8", "6.4.1-83"]);

        let problems = |driver, built| mismatches(&found, Some(driver), built).join("\n");
        assert_eq!(problems("12.10", Some((12, 8))), "");
        assert_eq!(problems("12.4", None), "");
        assert!(problems("12.4", Some((12, 0))).contains("only up to 12.4"));
        assert!(problems("13.0", Some((13, 0))).ends_with("CUDARC_CUDA_VERSION=12080"));
        assert!(problems("12.7", Some((13, 0))).ends_with("CUDARC_CUDA_VERSION=12060"));
    }
}
