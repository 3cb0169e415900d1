"""The works that the methods may cite. Each is listed below the paragraph if its key occurs there."""

REFERENCES = {
    "Kingma and Welling, 2014": "Kingma, D. P. and Welling, M. (2014). Auto-encoding variational Bayes. ICLR.",
    "Khemakhem et al., 2020": (
        "Khemakhem, I., Kingma, D. P., Monti, R. P. and Hyvärinen, A. (2020). Variational autoencoders and "
        "nonlinear ICA: a unifying framework. AISTATS."
    ),
    "Sorrenson et al., 2020": (
        "Sorrenson, P., Rother, C. and Köthe, U. (2020). Disentanglement by nonlinear ICA with general "
        "incompressible-flow networks (GIN). ICLR."
    ),
    "Jordan et al., 2024": (
        "Jordan, K. et al. (2024). Muon: an optimizer for hidden layers in neural networks. "
        "https://kellerjordan.github.io/posts/muon/"
    ),
    "Higgins et al., 2017": (
        "Higgins, I. et al. (2017). beta-VAE: learning basic visual concepts with a constrained variational "
        "framework. ICLR."
    ),
    "Chen et al., 2018": (
        "Chen, R. T. Q., Li, X., Grosse, R. and Duvenaud, D. (2018). Isolating sources of disentanglement in "
        "variational autoencoders. NeurIPS."
    ),
    "Loshchilov and Hutter, 2019": "Loshchilov, I. and Hutter, F. (2019). Decoupled weight decay regularization. ICLR.",
    "Oquab et al., 2024": (
        "Oquab, M. et al. (2024). DINOv2: learning robust visual features without supervision. Transactions on Machine "
        "Learning Research."
    ),
    "Wightman, 2019": "Wightman, R. (2019). PyTorch Image Models. doi:10.5281/zenodo.4414861.",
    "van der Walt et al., 2014": (
        "van der Walt, S. et al. (2014). scikit-image: image processing in Python. PeerJ 2, e453."
    ),
    "Rousseeuw, 1987": (
        "Rousseeuw, P. J. (1987). Silhouettes: a graphical aid to the interpretation and validation of cluster "
        "analysis. Journal of Computational and Applied Mathematics 20, 53-65."
    ),
    "van der Maaten and Hinton, 2008": (
        "van der Maaten, L. and Hinton, G. (2008). Visualizing data using t-SNE. Journal of Machine Learning Research "
        "9, 2579-2605."
    ),
    "Lipman et al., 2023": (
        "Lipman, Y., Chen, R. T. Q., Ben-Hamu, H., Nickel, M. and Le, M. (2023). Flow matching for generative "
        "modeling. ICLR."
    ),
    "Bell and McCaffrey, 2002": (
        "Bell, R. M. and McCaffrey, D. F. (2002). Bias reduction in standard errors for linear regression with "
        "multi-stage samples. Survey Methodology 28, 169-181."
    ),
    "Benjamini and Hochberg, 1995": (
        "Benjamini, Y. and Hochberg, Y. (1995). Controlling the false discovery rate: a practical and powerful "
        "approach to multiple testing. Journal of the Royal Statistical Society B 57, 289-300."
    ),
}
