from . import methods as methods
from .core.errors import InputError as InputError
from .core.errors import WorstGroupError as WorstGroupError
from .core.errors import WorstGroupWarning as WorstGroupWarning
from .core.goal import Goal as Goal
from .data.stores.store import open_store as open_store
from .estimators.classifiers import GroupDROClassifier as GroupDROClassifier
from .estimators.classifiers import MARLAClassifier as MARLAClassifier
from .estimators.classifiers import SSAClassifier as SSAClassifier
from .estimators.classifiers import WorstGroupClassifier as WorstGroupClassifier
from .estimators.scorer import worst_group_scorer as worst_group_scorer
from .estimators.semi_supervised import SemiSupervisedClassifier as SemiSupervisedClassifier
from .evaluation.comparison import Verdict as Verdict
from .workflow.audit import AuditResult as AuditResult
from .workflow.audit import audit as audit
from .workflow.compare.compare import compare as compare
from .workflow.discover.discover import discover as discover
from .workflow.discover.result import DiscoveryResult as DiscoveryResult
from .workflow.embed.embed import embed as embed
from .workflow.repair.repair import repair as repair
from .workflow.repair.result import RepairResult as RepairResult
from .workflow.repair.result import load as load
from .workflow.train.train import load_mlp as load_mlp
from .workflow.train.train import train as train

__version__: str
