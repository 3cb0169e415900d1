from ivae_da.models.axes import fit_raw as fit_motions
