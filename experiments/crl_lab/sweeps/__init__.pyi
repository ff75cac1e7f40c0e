from . import job_training as job_training
from . import views as views
