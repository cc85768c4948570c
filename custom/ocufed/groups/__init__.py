"""The rule against small groups: no sum or difference of what leaves a site describes only a few patients.

Each count or sum that leaves is taken over some photographs, and so is one linear equation. `search` finds
the few patients whom some combination of such equations would isolate. The rest of the package asks it.
"""
