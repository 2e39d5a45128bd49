//! Compiles CUDA source with NVRTC, and keeps the results on disk.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::io::Write;
use std::path::PathBuf;

use cudarc::nvrtc::{result, sys};
use goalc_base::digest;
use goalc_base::{Error, Result, files};

/// A file of goalc's kernels, for one element type. None of a user's text ever gets into one.
#[derive(Clone, Copy)]
pub struct Module<'a> {
    pub name: &'static str,
    pub source: &'static str,
    /// What `T` stands for, by its name in `prelude.cuh`.
    pub element: &'static str,
    /// Constants and macros that come before the source, and make it one of many kernels.
    pub definitions: &'a str,
}

/// The module in `NAME.cu` beside the calling file, after the headers that are named.
#[macro_export]
macro_rules! module {
    ($name:literal $(, $header:literal)*) => {
        $crate::compile::Module {
            name: $name,
            source: concat!($(include_str!($header),)* "#line 1\n", include_str!(concat!($name, ".cu"))),
            element: "u32",
            definitions: "",
        }
    };
}
pub use module;

const PRELUDE: &str = include_str!("prelude.cuh");

fn nvrtc_version() -> Result<[i32; 2]> {
    // SAFETY: the library may be loaded by any process.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::failed("cannot compile for the GPU: put CUDA's libnvrtc on the library path"));
    }
    let [mut major, mut minor] = [0; 2];
    // SAFETY: it writes two integers.
    unsafe { sys::nvrtcVersion(&raw mut major, &raw mut minor) }.result().map_err(failure)?;
    Ok([major, minor])
}

/// The newest architecture that NVRTC knows, up to this one.
fn nearest_known(architecture: i32) -> Result<i32> {
    let ([major, minor], mut count) = (nvrtc_version()?, 0);
    // SAFETY: the first call writes an integer, and the second as many as that says.
    let known = unsafe {
        sys::nvrtcGetNumSupportedArchs(&raw mut count).result().map_err(failure)?;
        let mut known = vec![0; count as usize];
        sys::nvrtcGetSupportedArchs(known.as_mut_ptr()).result().map_err(failure).map(|()| known)?
    };
    known.into_iter().filter(|&known| known <= architecture).max().ok_or_else(|| {
        let capability = format!("{}.{}", architecture / 10, architecture % 10);
        Error::failed(format!(
            "NVRTC {major}.{minor} cannot compile for compute capability {capability}: use that of CUDA 12"
        ))
    })
}

fn failure(cause: result::NvrtcError) -> Error {
    Error::failed(format!("NVRTC failed: {:?}", cause.0))
}

fn cache_folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    Some(variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))?.join("goalc"))
}

impl Module<'_> {
    pub fn of(self, element: &'static str) -> Self {
        Self { element, ..self }
    }

    pub fn defining(self, definitions: &str) -> Module<'_> {
        Module { definitions, ..self }
    }

    /// Code that the driver can load on an architecture, from the cache if it is there.
    pub fn image(self, architecture: i32) -> Result<Vec<u8>> {
        let key = digest(&(PRELUDE, self.source, self.definitions, self.element, architecture, nvrtc_version()?));
        let Some(folder) = cache_folder() else { return self.compile(architecture) };
        let path = folder.join(format!("{}-{key:016x}.image", self.name));
        // The driver trusts what it is given, so a file ends with a digest of the rest.
        let stored = std::fs::read(&path).unwrap_or_default();
        if let Some((image, _)) = stored.split_last_chunk().filter(|(image, end)| digest(image).to_le_bytes() == **end)
        {
            return Ok(image.to_vec());
        }
        let image = self.compile(architecture)?;
        let sealed = [&image[..], &digest(&&image[..]).to_le_bytes()].concat();
        _ = std::fs::create_dir_all(&folder);
        if let Err(error) = files::write_atomically(&path, |file| file.write_all(&sealed)) {
            tracing::warn!(%error, "compiled kernels are not kept");
        }
        Ok(image)
    }

    /// Machine code or, for a GPU that is newer than NVRTC, PTX for the driver to compile.
    pub fn compile(self, architecture: i32) -> Result<Vec<u8>> {
        let known = nearest_known(architecture)?;
        let target = format!("{}_{known}", if known == architecture { "sm" } else { "compute" });
        let text = |text: String| CString::new(text).expect("goalc's sources hold no NUL");
        let (source, name) =
            (text([PRELUDE, self.definitions, self.source].concat()), text(format!("{}.cu", self.name)));
        let options = [format!("-arch={target}"), format!("-DT={}", self.element), "-std=c++17".to_owned()];
        let program = result::create_program(&source, Some(&name)).map_err(failure)?;
        // SAFETY: the program is alive until it is destroyed below, and each buffer has the size that NVRTC named.
        unsafe {
            let compiled = || {
                if result::compile_program(program, &options).is_err() {
                    let log = result::get_program_log(program).map_err(failure)?;
                    let log = CStr::from_ptr(log.as_ptr()).to_string_lossy();
                    return Err(Error::failed(format!("NVRTC cannot compile for {target}: {log}")));
                }
                if known != architecture {
                    return result::get_ptx(program).map(bytemuck::cast_vec).map_err(failure);
                }
                let mut size = 0;
                sys::nvrtcGetCUBINSize(program, &raw mut size).result().map_err(failure)?;
                let mut image = vec![0u8; size];
                sys::nvrtcGetCUBIN(program, image.as_mut_ptr().cast()).result().map_err(failure).map(|()| image)
            };
            let image = compiled();
            result::destroy_program(program).map_err(failure).and(image)
        }
    }
}

/// For tests: compiles for an old and a new architecture, which needs no GPU.
pub fn assert_compiles(modules: impl IntoIterator<Item = Module<'static>>) {
    for (module, architecture) in modules.into_iter().zip([90, 75].into_iter().cycle()) {
        assert!(module.compile(architecture).unwrap().starts_with(b"\x7fELF"), "{}", module.name);
    }
}
