import numpy as np

from cxrjax.model.augmentation import make_identity_boxes, resample_crops, sample_crop_boxes


def test_crops_stay_inside_the_image_and_the_identity_box_changes_nothing():
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(2, 224, 224), dtype=np.uint8)
    np.testing.assert_array_equal(resample_crops(images, make_identity_boxes(2)), images)
    uniform_images = np.full((64, 224, 224), 9, np.uint8)
    np.testing.assert_allclose(resample_crops(uniform_images, sample_crop_boxes(rng, 64)), 9, rtol=1e-4)
    flipped = resample_crops(images[:1], np.float32([[[1, 0], [-1, 0]]]))
    np.testing.assert_array_equal(flipped, images[:1, :, ::-1])
