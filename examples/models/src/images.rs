//! Folders of images.

use std::path::{Path, PathBuf};

use anydnn::Tensor;
use anyhow::{Context, Result};
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader};

/// What `folder` has, in the order of the names, but for hidden files.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listing = folder.read_dir().with_context(|| format!("cannot list {folder:?}"))?;
    let mut paths = Vec::new();
    for entry in listing {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

/// Those of its entries that are named as images are.
pub fn images_in(folder: &Path) -> Result<Vec<PathBuf>> {
    Ok(entries(folder)?
        .into_iter()
        .filter(|path| image::ImageFormat::from_path(path).is_ok())
        .collect())
}

/// An upright image, scaled and cropped to `[3, side, side]`, with values from 0 to 1.
pub fn read(path: &Path, side: usize) -> Result<Tensor> {
    let decode = || {
        let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
        let orientation = decoder.orientation()?;
        let mut image = DynamicImage::from_decoder(decoder)?;
        image.apply_orientation(orientation);
        anyhow::Ok(image)
    };
    let image = decode().with_context(|| format!("cannot read the image {path:?}"))?;
    let pixels =
        image.resize_to_fill(side as u32, side as u32, FilterType::CatmullRom).into_rgb32f();
    Ok(Tensor::from_vec([side, side, 3], pixels.into_raw())?.permute([2, 0, 1])?)
}
