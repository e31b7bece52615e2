"""The Invoke namespace of a checkout."""

from triton_mm.tasks import collection

namespace = collection()
