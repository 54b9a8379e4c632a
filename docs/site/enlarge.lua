-- Quarto lets a reader enlarge only some images by itself, and none that a notebook's cell drew.
function Image(image)
  image.classes:insert("lightbox")
  return image
end
